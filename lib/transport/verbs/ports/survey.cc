#include "lib/transport/verbs/ports/survey.h"

#include <algorithm>
#include <functional>
#include <set>
#include <sstream>

#include "lib/base/error.h"
#include "lib/transport/verbs/ports/libraries.h"

namespace tutti::core {
namespace {

std::string gids_text(std::span<const verbs::Gid> gids) {
  std::string all;
  for (const verbs::Gid& gid : gids) all += text(all.empty() ? "" : ", ", gid.text());
  return all.empty() ? "no GID" : all;
}

std::vector<std::string> split_names(const std::string& list) {
  std::vector<std::string> names;
  std::istringstream in(list);
  for (std::string name; std::getline(in >> std::ws, name, ',');) {
    name.erase(name.find_last_not_of(" \t") + 1);
    if (!name.empty()) names.push_back(name);
  }
  return names;
}

std::string partitions_text(std::span<const Partition> partitions) {
  std::string all;
  for (const Partition& partition : partitions)
    if (partition.number()) all += text(all.empty() ? "" : ", ", "P_Key 0x", std::hex, partition.key);
  return all.empty() ? "no P_Key" : all;
}

// Full memberships first. The table has holes.
std::vector<Partition> partitions_of(const verbs::Device& device, uint8_t port) {
  std::vector<Partition> partitions;
  const uint16_t entries = device.port(port).raw().pkey_tbl_len;
  for (uint16_t index = 0; index < entries; ++index) {
    __be16 key = 0;
    if (ibv_query_pkey(device.raw(), port, index, &key) != 0) continue;
    if (const Partition partition{be16toh(key), index}; partition.number()) partitions.push_back(partition);
  }
  std::stable_partition(partitions.begin(), partitions.end(), std::mem_fn(&Partition::full_member));
  return partitions;
}

std::string offer_partitions(const verbs::Device& device, const VerbsSettings& settings, PortOffer& offer) {
  if (offer.address.link_layer == verbs::LinkLayer::ethernet) return offer.partitions = {{{0xffff, 0}}}, "";
  const std::vector<Partition> all = partitions_of(device, offer.address.port);
  size_t count = 0;
  for (const Partition& partition : all)
    if (count < offer.partitions.size() && settings.partition.value_or(partition.number()) == partition.number())
      offer.partitions.at(count++) = partition;
  if (count != 0) return "";
  if (!settings.partition) return "is in no partition; check the subnet manager";
  return text("is not in partition 0x", std::hex, *settings.partition, ", and has ", partitions_text(all),
              "; change or unset TUTTI_VERBS_PKEY");
}

// Applies the settings to `offer`. Returns why the port is of no use, or nothing.
std::string examine(const verbs::Device& device, const VerbsSettings& settings, PortOffer& offer) {
  const verbs::Port port = device.port(offer.address.port);
  offer.megabits = port.megabits_per_second();
  offer.max_message = port.max_message_bytes();
  if (port.state() == verbs::PortState::init) return "has no subnet manager; start one, such as opensm";
  if (port.state() != verbs::PortState::active)
    return text("is ", name(port.state()), "; check its cable, and that its network interface is up");
  if (device.raw()->device->transport_type != IBV_TRANSPORT_IB)
    return "is neither InfiniBand nor RoCE, and so lacks write with immediate";

  offer.address = device.address(offer.address.port);
  if (settings.gid_index) {
    const std::vector<verbs::Gid> all = device.gids(offer.address.port);
    const auto chosen =
        std::find_if(all.begin(), all.end(), [&](auto& gid) { return gid.index == settings.gid_index; });
    if (chosen == all.end())
      return text("has no GID ", *settings.gid_index, " but ", gids_text(all), "; change or unset TUTTI_VERBS_GID");
    offer.address.offer({&*chosen, 1});
  }
  if (offer.address.gids().empty()) return "has no GID; give its network interface an IP address";
  if (settings.mtu) offer.address.mtu = std::min<int>(offer.address.mtu, *settings.mtu);
  offer.shares_receives = device.attributes().max_srq > 0;
  return offer_partitions(device, settings, offer);
}

std::vector<PortOffer> in_named_order(const std::vector<PortOffer>& ports, const std::vector<std::string>& names) {
  std::vector<PortOffer> ordered;
  std::set<std::string> taken;
  for (const std::string& name : names)
    for (const PortOffer& port : ports)
      if ((name == port.name() || name == port.device_name()) && taken.insert(port.name()).second)
        ordered.push_back(port);
  return ordered;
}

void sort_by_merit(std::vector<PortOffer>& ports, int rank) {
  const auto better = [](const PortOffer& one, const PortOffer& other) {
    return std::pair(other.megabits, one.distance) < std::pair(one.megabits, other.distance);
  };
  std::stable_sort(ports.begin(), ports.end(), better);
  if (ports.empty()) return;
  const auto equals = std::upper_bound(ports.begin(), ports.end(), ports.front(), better) - ports.begin();
  std::rotate(ports.begin(), ports.begin() + std::max(rank, 0) % equals, ports.begin() + equals);
}

}  // namespace

std::string PortOffer::name() const { return core::text(device_name(), ":", +address.port); }

std::string PortOffer::text() const {
  const bool lid = address.link_layer == verbs::LinkLayer::infiniband;
  return core::text(name(), " [", verbs::name(address.link_layer),
                    lid ? core::text(", LID ", address.lid, ", ", partitions_text(partitions)) : "", ", MTU ",
                    address.mtu, ", ", gids_text(address.gids()), "]");
}

std::string Survey::complaint() const {
  if (const std::string& missing = why_no_libibverbs(); problems.empty() && !missing.empty())
    return "RDMA needs libibverbs, which cannot be loaded (" + missing +
           "); install rdma-core, or on Debian ibverbs-providers";
  if (problems.empty())
    return "there is no RDMA device; load the card's driver and ib_uverbs, install ibverbs-providers, and in a "
           "container pass in /dev/infiniband";
  std::string all = "no RDMA port is usable";
  for (const std::string& problem : problems) all += ". " + problem;
  return all;
}

Survey survey_ports(const verbs::DeviceList& devices, const VerbsSettings& settings, int rank, const Machine& machine,
                    const Processors& thread) {
  const std::vector<std::string> names = split_names(settings.devices);
  std::set<std::string> unmatched(names.begin(), names.end());
  const auto wanted = [&](const std::string& name) {
    unmatched.erase(name);
    return names.empty() || std::count(names.begin(), names.end(), name) != 0;
  };

  Survey survey;
  std::string present;
  for (ibv_device* entry : devices) {
    const bool whole_device = wanted(entry->name);
    try {
      const verbs::Device device(entry);
      const int ports = device.attributes().phys_port_cnt;
      for (int port = 1; port <= ports; ++port) {
        PortOffer offer{};
        std::copy_n(entry->name, offer.device.size(), offer.device.begin());
        offer.address.port = port;
        offer.named = !names.empty();
        offer.distance = machine.distance(thread, Machine::next_to(entry->ibdev_path));
        present += text(present.empty() ? "" : ", ", offer.name());
        if (!wanted(offer.name()) && !whole_device) continue;
        if (const std::string problem = examine(device, settings, offer); problem.empty())
          survey.usable.push_back(offer);
        else
          survey.problems.push_back(text(offer.name(), " ", problem));
      }
    } catch (const verbs::Error& error) {
      survey.problems.push_back(text(error.what(), "; ",
                                     error.code().value() == EMFILE
                                         ? system_text(EMFILE)
                                         : text("check the permissions of /dev/infiniband/", entry->dev_name)));
      std::erase_if(unmatched, [&](const std::string& name) { return name.starts_with(text(entry->name, ":")); });
    }
  }
  if (!unmatched.empty() && !devices.empty())
    fail(TUTTI_ERR_SETTING, "TUTTI_VERBS_DEVICE names ", *unmatched.begin(), ", but this host's ports are ", present);

  if (names.empty())
    sort_by_merit(survey.usable, rank);
  else
    survey.usable = in_named_order(survey.usable, names);
  survey.usable.resize(std::min(survey.usable.size(), kMaxOffers));
  return survey;
}

}  // namespace tutti::core
