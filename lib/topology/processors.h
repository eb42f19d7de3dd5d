// A set of processors, by Linux's numbers.
#pragma once

#include <hwloc.h>

#include <memory>
#include <string>

namespace tutti::core {

class Processors {
 public:
  Processors() : Processors("") {}
  // From a list such as "0-3,8". Empty if the list is not one.
  explicit Processors(const std::string& list);
  static Processors listed_in(const std::string& path);
  // Where the calling thread may run.
  static Processors of_this_thread();

  hwloc_bitmap_t get() const { return set_.get(); }
  bool empty() const { return hwloc_bitmap_iszero(get()); }
  int count() const { return hwloc_bitmap_weight(get()); }
  int first() const { return hwloc_bitmap_first(get()); }
  // False if this is empty.
  bool within(const Processors& other) const { return !empty() && hwloc_bitmap_isincluded(get(), other.get()); }

 private:
  std::unique_ptr<hwloc_bitmap_s, void (*)(hwloc_bitmap_t)> set_;
};

}  // namespace tutti::core
