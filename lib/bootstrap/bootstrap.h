// Every way of starting a job comes down to an allgather among its ranks.
#pragma once

#include <memory>
#include <string>

#include "lib/base/init_deadline.h"
#include "lib/base/log.h"
#include "lib/net/socket.h"
#include "lib/settings/settings.h"

namespace tutti::core {

class Bootstrap {
 public:
  Bootstrap(int rank, int size) : rank_(rank), size_(size) {}
  virtual ~Bootstrap() = default;

  int rank() const { return rank_; }
  int size() const { return size_; }
  // Every rank gives as many bytes, and gets them all, in rank order.
  virtual std::string allgather(std::string_view mine) = 0;

  // How many of the last ranks are joining a job that is already running.
  virtual int newcomers() const { return 0; }
  // Over TCP: this rank's end of its connection to rank 0, and rank 0's end.
  virtual IpAddress own_address() const { return {}; }
  virtual IpAddress root_address() const { return {}; }

 private:
  int rank_, size_;
};

// The caller's allgather if there is one, and else a rendezvous.
std::unique_ptr<Bootstrap> make_bootstrap(const tutti_options& options, const Settings& settings, const Hooks& hooks);

}  // namespace tutti::core
