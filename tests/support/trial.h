// One call with data that varies by rank and index, checked against the reference. Guard bytes around and between the
// parts of each buffer show any stray write.
#pragma once

#include <tutti/tutti.h>

#include <array>
#include <functional>
#include <memory>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "tests/support/elements.h"

namespace support {

// Numbered as the library's are.
enum class Call {
  barrier,
  broadcast,
  allreduce,
  reduce,
  reduce_scatter,
  allgather,
  alltoall,
  gather,
  scatter,
  scan = 10,
  exscan
};
inline constexpr std::array kCalls{Call::barrier,        Call::broadcast, Call::allreduce, Call::reduce,
                                   Call::reduce_scatter, Call::allgather, Call::alltoall,  Call::gather,
                                   Call::scatter,        Call::scan,      Call::exscan};
bool reduces(Call call);
bool has_parts(Call call);  // one for each rank, in either buffer

enum class Memory { plain, registered, allocated, mixed };  // mixed: by rank, buffer and seed
enum class Form { blocking, nonblocking, persistent };

// The same on every rank.
struct Case {
  Call call = Call::allreduce;
  size_t count = 1;  // for a v form, the most in a part
  tutti_dtype dtype = TUTTI_FLOAT32;
  tutti_op op = TUTTI_SUM;  // or one that elements.h stands for
  int root = 0;
  bool in_place = false, varied = false;
  Memory memory = Memory::mixed;
  uint64_t seed = 1;
  bool rough = false;  // floats whose sum depends on the order, which must be the canonical one

  std::string describe() const;
};

// Counts are spread evenly over the powers of two up to `most_bytes`.
Case random_case(std::mt19937_64& random, int size, size_t most_bytes);

// Memory that the CPU cannot touch, such as a GPU's.
class Remote {
 public:
  virtual ~Remote() = default;
  virtual std::byte* start() const = 0;
  virtual void write(std::span<const std::byte> all) = 0;
  virtual std::vector<std::byte> read() const = 0;
};
// Gives such memory for a buffer, or null to leave that on the host.
using Relocate = std::function<std::unique_ptr<Remote>(size_t bytes, uint64_t random)>;

class Buffer {
 public:
  Buffer(size_t bytes, Memory memory, size_t misalignment);
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  std::byte* data() const { return data_; }
  std::vector<std::byte> with_guards() const { return remote_ ? remote_->read() : std::vector(start_, start_ + all_); }
  size_t lead() const { return lead_; }
  bool guards_intact() const;
  void overwrite() const;
  // Moves the contents, and gives how far.
  ptrdiff_t relocate(const Relocate& relocate, uint64_t random);

 private:
  std::vector<std::byte> own_;
  std::unique_ptr<Remote> remote_;
  tutti_region* region_ = nullptr;
  std::byte *start_ = nullptr, *data_ = nullptr;
  size_t lead_, all_;
};

class Trial {
 public:
  Trial(tutti_comm* comm, const Case& what, const Relocate& relocate = {});
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;
  ~Trial();

  tutti_status start(Form form);
  tutti_request* request() const { return request_; }  // null for a blocking call
  // What is wrong with the buffers, or "".
  std::string verify() const;
  // Starts, waits and verifies.
  std::string run(Form form = Form::blocking);

  // Both buffers as they are now.
  std::vector<std::byte> snapshot() const;
  // For a call that has failed: whether it kept within its output; and the caller's reuse of both buffers.
  bool within_bounds() const;
  void overwrite() const;

 private:
  struct Parts {
    std::vector<size_t> counts, offsets;
    size_t end = 0;
  };

  size_t count(int from, int to) const;
  Parts parts(bool incoming) const;
  Element element(int from, int to, size_t index) const;
  Element reduced(int to, size_t index) const;

  tutti_comm* comm_;
  Case case_;
  int rank_, size_;
  tutti_op op_;
  Parts in_parts_, out_parts_;
  std::unique_ptr<Buffer> in_buffer_, out_buffer_;  // in place, there is only the second
  std::byte *in_ = nullptr, *out_ = nullptr;
  std::vector<std::byte> in_before_, out_before_;
  tutti_request* request_ = nullptr;
};

}  // namespace support
