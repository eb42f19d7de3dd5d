// The RDMA ports of this host: which the transport can use, in what order, and why not the others.
#pragma once

#include <array>
#include <string>
#include <tutti/verbs/device.hpp>
#include <vector>

#include "lib/topology/machine.h"
#include "lib/transport/verbs/settings.h"

namespace tutti::core {

inline constexpr size_t kMaxOffers = 8;

// An entry in a port's table of P_Keys. Two ports of one partition can talk unless both are limited members.
struct Partition {
  uint16_t key, index;

  int number() const { return key & 0x7fff; }  // 0 for none
  bool full_member() const { return key & 0x8000; }
};

// A usable port, as plain data for a peer.
struct PortOffer {
  std::array<char, IBV_SYSFS_NAME_MAX> device;
  verbs::PortAddress address;
  uint32_t megabits, max_message;
  int32_t distance;  // from the thread that asked; see Machine::distance
  uint8_t named;     // by TUTTI_VERBS_DEVICE
  uint8_t shares_receives;
  uint8_t down;  // since it was first offered
  std::array<Partition, 8> partitions;

  std::string device_name() const { return {device.data(), strnlen(device.data(), device.size())}; }
  std::string name() const;  // "mlx5_0:1"
  std::string text() const;  // with its link layer, MTU and addresses
};

struct Survey {
  std::vector<PortOffer> usable;      // best first; no more than kMaxOffers
  std::vector<std::string> problems;  // "mlx5_1:1 is down; ..."

  // Why nothing is usable.
  std::string complaint() const;
};

// Faster ports come first and then nearer ones, and `rank` spreads a host's ranks over equals. Named ports keep the
// order of their naming. Throws TUTTI_ERR_SETTING for a name that is no port's.
Survey survey_ports(const verbs::DeviceList& devices, const VerbsSettings& settings, int rank, const Machine& machine,
                    const Processors& thread);
inline Survey survey_ports(const verbs::DeviceList& devices, const VerbsSettings& settings, int rank) {
  return survey_ports(devices, settings, rank, Machine::here(), Processors::of_this_thread());
}

}  // namespace tutti::core
