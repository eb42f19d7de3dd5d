// The strict device: RDMA cards, hosts and the network between them, simulated in this process.
//
// A program that links it has libibverbs' functions replaced, so the code under test is the code that ships. It holds
// that code to the rules that cards enforce and Soft-RoCE forgives, and takes every liberty that a card may. What
// happens when is drawn from a seed. It models RC writes, with and without immediate, which is all the transport posts.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace strict {

// How one family of cards differs, as read from its provider in rdma-core 44.
struct Profile {
  const char* name;
  uint32_t max_inline;
  bool inlines_one_piece_only;
  bool reports_write_as_receive;
  bool flags_immediate_on_sends;
  bool refuses_posts_after_error;
  bool shares_receives;
};
inline constexpr std::array<Profile, 3> kProfiles{{{"mlx5", 220, false, false, true, false, true},
                                                   {"irdma", 48, false, true, false, false, false},
                                                   {"bnxt_re", 96, true, false, false, true, true}}};

struct GidSpec {
  std::string address;  // IPv4 or IPv6
  ibv_gid_type type = IBV_GID_TYPE_ROCE_V2;
};

struct CardSpec {
  std::string name = "card0";
  std::map<int, GidSpec> gids;  // of its one port
  uint16_t lid = 0;             // makes it InfiniBand
  uint16_t manager_lid = 1;
  bool needs_global_route = false;
  ibv_port_state state = IBV_PORT_ACTIVE;
  ibv_mtu mtu = IBV_MTU_4096;
  uint8_t speed = 32;  // as in ibv_port_attr, on 4 lanes: 100 Gb/s
  ibv_transport_type transport = IBV_TRANSPORT_IB;
  std::string folder;          // stands for its folder in sysfs
  int network = 0;             // cards on different networks cannot reach each other
  uint32_t switch_mtu = 4096;  // longer packets are dropped
  std::vector<uint16_t> partitions{0xffff};
  int slow_neighbours = 0;                  // so many moves to RTR time out
  std::function<void()> finding_neighbour;  // runs in each move to RTR, and may block
  int most_completions = 4 << 20;
  uint32_t vendor = 0x2c9;
  bool pages_on_demand = false;
  bool refuses_prefetches = false;
};

struct HostSpec {
  std::vector<CardSpec> cards;
  std::optional<uint64_t> locked_limit;
  bool forks_safely = true;  // or else its kernel is old, and it is too late for ibv_fork_init
};

// RoCE cards with the table that Linux gives them, but with holes, and the usable GID at an index that varies by host.
HostSpec roce_host(int number, int cards = 1);

enum class Fault {
  refused_post,          // ibv_post_send stops at this request
  failed_request,        // it completes with an error
  responder_fatal,       // the queue pair that it reaches dies, with an asynchronous event
  broken_queue,          // its completion queue dies
  lost_notice,           // its bytes are placed, and then the path fails
  lost_acknowledgement,  // it arrives, and the path fails before its sender hears of that
};

enum class Cable {
  whole,
  cut,        // requests fail at once, as if the retries had run out
  filtered,   // the same on a queue pair that has worked; on a new one they just wait
  unplugged,  // cut, and the port is down
  retrying,   // the port is down and requests wait, as if the retries never ran out
};

struct Traffic {
  uint64_t bytes = 0;
  uint64_t inline_requests = 0;
  uint64_t polls = 0;
  std::map<uint32_t, uint64_t> bytes_by_flow;
  ibv_ah_attr route{};  // of the queue pair connected last
  ibv_mtu mtu{};
  uint8_t timeout = 0;
  uint16_t partition = 0;
};

// One exists at a time, and outlives everything opened on it. Thread-safe.
class Fabric {
 public:
  Fabric(const Profile& profile, uint64_t seed, const std::vector<HostSpec>& hosts);
  Fabric(const Fabric&) = delete;
  Fabric& operator=(const Fabric&) = delete;
  ~Fabric();

  // Makes the calling thread, and those that it starts, see this host's cards and locked memory.
  static void enter(int host);
  // Whether the calling thread is doing the work of a card, and not that of the code under test.
  static bool simulating();

  // Completes what is in flight and starts afresh. No thread may be asleep on a queue.
  void reseed(uint64_t seed);
  // Whether requests take effect as they are posted, with no delay.
  void set_prompt(bool prompt);
  // Strikes the send request that follows `skipped` more. When that fails, its card's cable becomes `then`.
  void inject(Fault fault, uint64_t skipped, Cable then = Cable::whole);
  // Fails the call that follows `skipped` more of those that create or change a resource.
  void inject_setup_failure(uint64_t skipped);
  bool injection_pending() const;
  void set_cable(int host, int card, Cable cable);
  void set_slow_neighbours(int host, int card, int count);
  void raise(int host, int card, ibv_event_type type);
  // The program has new pages there, which the regions that exist by now do not reach.
  void pages_changed(const void* pages, size_t bytes);

  // Rules broken so far. A correct program breaks none, whatever faults it meets.
  std::vector<std::string> violations() const;
  // Devices, queues and regions not yet released.
  size_t open_objects() const;
  uint64_t pinned(int host) const;
  Traffic traffic(int host, int card) const;
  // A digest of what each queue pair has delivered since reseed(), and when.
  uint64_t history() const;

 private:
  std::unique_ptr<struct World> world_;
};

}  // namespace strict
