// A call as algorithms see it: what is asked, without the buffers.
#pragma once

#include <tutti/tutti.h>

#include <array>
#include <cstddef>
#include <cstdint>

namespace tutti::plan {

enum class Collective : uint32_t {
  barrier,
  broadcast,
  allreduce,
  reduce,
  reduce_scatter,
  allgather,
  alltoall,
  gather,
  scatter,
  message,  // from the root to one other rank
  scan,
  exscan,
};
inline constexpr std::array kCollectiveNames{"barrier",        "broadcast", "allreduce", "reduce",
                                             "reduce_scatter", "allgather", "alltoall",  "gather",
                                             "scatter",        "message",   "scan",      "exscan"};
inline const char* name(Collective kind) { return kCollectiveNames.at(static_cast<size_t>(kind)); }

inline constexpr std::array<uint8_t, 19> kWidths{1, 2, 4, 8, 1,  2, 4,  8, 2, 2,
                                                 4, 8, 1, 8, 16, 8, 16, 8, 16};  // by type

// 0 for what is not a type.
inline size_t dtype_size(tutti_dtype dtype) {
  if (static_cast<uint32_t>(dtype) < kWidths.size()) return kWidths[dtype];
  return dtype > TUTTI_OPAQUE(0) ? dtype - TUTTI_OPAQUE(0) : 0;
}

struct Call {
  size_t count = 0;  // of the whole vector, or of one rank's part; 0 where `varied`
  int root = 0;
  Collective kind = Collective::barrier;
  tutti_dtype dtype = TUTTI_UINT8;
  bool varied = false;    // ranks' parts differ in size
  bool in_place = false;  // with a user-defined op's number, the only field in which ranks may differ
  bool ordered = false;   // the op does not commute
  bool scaled = false;    // the op is a sum that first multiplies each rank's input
  tutti_op op = TUTTI_SUM;
  int receiver = 0;  // of a message

  bool operator==(const Call&) const = default;

  bool scans() const { return kind == Collective::scan || kind == Collective::exscan; }
  bool has_user_function() const { return op >= TUTTI_FIRST_USER_OP && !scaled; }
  bool reduces() const { return (kind >= Collective::allreduce && kind <= Collective::reduce_scatter) || scans(); }
  // The number of ranks, from 0 on, whose inputs make up a rank's result.
  int contributors(int rank, int size) const { return scans() ? rank + (kind == Collective::scan) : size; }
  // Whether part j of a buffer is rank j's. Otherwise parts are only an algorithm's way to share out one vector.
  bool segmented() const { return kind >= Collective::reduce_scatter && kind <= Collective::scatter; }

  // An opaque element that is only moved may span messages, so such a call counts bytes: `units` to each of the
  // caller's elements.
  bool opaque() const { return dtype > TUTTI_OPAQUE(0); }
  size_t units() const { return opaque() && !reduces() ? dtype_size(dtype) : 1; }
  size_t width() const { return !opaque() ? kWidths[dtype] : reduces() ? dtype_size(dtype) : 1; }
  // Partial results of 16-bit floats are float32, so that they are rounded once.
  bool widens() const {
    return reduces() && (dtype == TUTTI_FLOAT16 || dtype == TUTTI_BFLOAT16) &&
           (op == TUTTI_SUM || op == TUTTI_PROD || op == TUTTI_AVG || scaled);
  }
  size_t partial_width() const { return widens() ? sizeof(float) : width(); }
};

}  // namespace tutti::plan
