// Watches over every allocation and every new descriptor of the program that links it, and can make them fail.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace support {

// What operator new has given out and not got back.
size_t live_bytes();
// The most that it has been since this was last called.
size_t peak_bytes();
uint64_t allocations();

enum class Resource { memory, descriptors };

// While it exists, the attempt numbered `first` from now fails, and `count` attempts in all. It strikes Tutti's own
// threads, and those that are Exposed.
class Shortage {
 public:
  Shortage(Resource resource, int64_t first, int64_t count);
  Shortage(const Shortage&) = delete;
  Shortage& operator=(const Shortage&) = delete;
  ~Shortage() { end(); }

  // True if any attempt has failed.
  bool end() const;

 private:
  Resource resource_;
};

class Exposed {
 public:
  explicit Exposed(bool exposed = true);
  Exposed(const Exposed&) = delete;
  Exposed& operator=(const Exposed&) = delete;
  ~Exposed();

 private:
  bool before_;
};

}  // namespace support
