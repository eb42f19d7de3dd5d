// A call as algorithms see it: what is asked, without the buffers.
#pragma once

#include <tutti/tutti.h>

#include <array>
#include <cstddef>
#include <cstdint>

namespace tutti::plan {

enum class Collective : uint8_t {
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
};
inline constexpr std::array kCollectiveNames{"barrier",   "broadcast", "allreduce", "reduce",  "reduce_scatter",
                                             "allgather", "alltoall",  "gather",    "scatter", "message"};
inline const char* name(Collective kind) { return kCollectiveNames.at(static_cast<size_t>(kind)); }

inline constexpr std::array<uint8_t, 13> kWidths{1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8, 1};  // by tutti_dtype

struct Call {
  size_t count = 0;  // of the whole vector, or of one rank's part; 0 where `varied`
  int root = 0;
  Collective kind = Collective::barrier;
  uint8_t dtype = TUTTI_UINT8;
  bool varied = false;    // ranks' parts differ in size
  bool in_place = false;  // the only field in which ranks may differ
  tutti_op op = TUTTI_SUM;
  int receiver = 0;  // of a message

  bool operator==(const Call&) const = default;

  bool reduces() const { return kind >= Collective::allreduce && kind <= Collective::reduce_scatter; }
  // Whether part j of a buffer is rank j's. Otherwise parts are only an algorithm's way to share out one vector.
  bool segmented() const { return kind >= Collective::reduce_scatter && kind <= Collective::scatter; }
  size_t width() const { return kWidths[dtype]; }
  // Partial results of 16-bit floats are float32, so that they are rounded once.
  bool widens() const {
    return reduces() && (dtype == TUTTI_FLOAT16 || dtype == TUTTI_BFLOAT16) &&
           (op == TUTTI_SUM || op == TUTTI_PROD || op == TUTTI_AVG);
  }
  size_t partial_width() const { return widens() ? sizeof(float) : width(); }
};

}  // namespace tutti::plan
