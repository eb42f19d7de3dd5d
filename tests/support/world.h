// A job whose ranks are threads of this process, joined through the allgather callback.
#pragma once

#include <tutti/tutti.h>

#include <functional>
#include <string>
#include <vector>

namespace support {

class World {
 public:
  using Configure = std::function<void(int rank, tutti_options& options, std::string& settings)>;

  // Waits last 30 s at most, unless the settings say otherwise. A rank that cannot start has no communicator.
  World(int size, const std::string& settings = "", const Configure& configure = {},
        decltype(tutti_init)* init = tutti_init);
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  ~World();

  int size() const { return static_cast<int>(comms_.size()); }
  tutti_comm*& comm(int rank) { return comms_[rank]; }
  const std::string& init_error(int rank) const { return errors_[rank]; }
  // Runs `body` on a thread for each rank. Throws if any rank could not start.
  void run(const std::function<void(tutti_comm* comm, int rank)>& body);

 private:
  std::vector<tutti_comm*> comms_;
  std::vector<std::string> errors_;
};

// Places rank r on the host that is named by letter r of `hosts`, such as "aabab".
World::Configure on_hosts(const std::string& hosts);

void in_threads(int count, const std::function<void(int)>& body);
uint64_t counter(tutti_comm* comm, const char* name);

}  // namespace support
