// The other ranks of a rendezvous: they find its centre, and then exchange shares through it.
#pragma once

#include <map>

#include "lib/bootstrap/rendezvous.h"

namespace tutti::core {

class RendezvousDialler {
 public:
  explicit RendezvousDialler(RendezvousConfig config) : config_(std::move(config)) {}

  // Tries every address again and again, until one admits this rank.
  Channel connect();
  // Throws if the deadline has passed, with the last obstacle or else this one.
  void require_time_left(const std::string& obstacle = "");
  const RendezvousConfig& config() const { return config_; }

 private:
  struct Target {
    Descriptor socket;  // that is still connecting
    Time dialled_at{};
    bool silent = false;  // it has once been slow to answer, and so is not waited for
    int refusals = 0;     // in a row
  };

  std::string centre() const { return config_.size ? "rank 0" : "the job"; }
  void find_hosts();
  bool reach(const Address& address, Target& target);
  std::optional<Channel> shake_hands(const Address& address, Target& target);
  void refused(const Address& address, const Identity& by);
  void warn_once();

  RendezvousConfig config_;
  std::vector<Address> addresses_ = config_.addresses;
  std::map<std::string, Target> targets_;  // by address
  std::string obstacle_;
  Time next_look_{};
  Duration try_for_ = 500ms;
  bool warned_ = false;
};

struct Assignment {
  int32_t rank, size, newcomers = 0;
};

class RendezvousClient final : public Bootstrap {
 public:
  RendezvousClient(Channel channel, Assignment assignment, InitDeadline deadline)
      : Bootstrap(assignment.rank, assignment.size),
        newcomers_(assignment.newcomers),
        channel_(std::move(channel)),
        deadline_(std::move(deadline)) {}

  // Waits for the centre's next data, which must be this long. Throws its verdict.
  static std::string hear(Channel& channel, size_t bytes, InitDeadline& deadline);

  std::string allgather(std::string_view mine) override;
  int newcomers() const override { return newcomers_; }
  IpAddress own_address() const override { return local_address(channel_.socket()); }
  IpAddress root_address() const override { return remote_address(channel_.socket()); }

 private:
  const int newcomers_;
  Channel channel_;
  InitDeadline deadline_;
};

}  // namespace tutti::core
