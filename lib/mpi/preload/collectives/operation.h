// Any collective call, on any datatypes, as calls to Tutti.
//
// Ranks may pass different datatypes of one signature. So data that is only moved always travels as bytes, and neither
// the choice of calls nor a refusal depends on how one rank's data lies.
#pragma once

#include "lib/mpi/preload/collectives/small_parts.h"
#include "lib/mpi/preload/datatypes/user_op.h"

namespace tutti::preload {

// Up to these sizes, a blocking call is one call to Tutti whatever its datatypes.
inline constexpr size_t kWholePart = 32 << 10, kWholeCall = 1 << 20;
inline bool goes_whole(size_t longest, size_t parts) { return longest <= kWholePart || longest * parts <= kWholeCall; }

// All but clear throw what guarded() catches.
class Operation {
 public:
  Reason prepare(const MpiCall& call, int rank, int size);
  void clear();

  // Packs in blocks of bounded size.
  void run(tutti_comm* comm, SlotHistory& history);

  // These pack whole buffers, as a later block would start out of order with the program's next call.
  tutti_request* start(tutti_comm* comm);
  void finish();

 private:
  void describe(const MpiCall& call);
  void fit_own_part();
  void place_short_part();
  Reason choose_method(const MpiCall& call);
  size_t block_size(tutti_comm* comm);
  void run_in_blocks(tutti_comm* comm);
  void select(PackWindow window);
  void step(tutti_comm* comm, tutti_request** request, bool more_follows);
  tutti_status issue(tutti_comm* comm, tutti_request** request);
  void exchange_in_pairs(tutti_comm* comm, size_t from);
  void gather_operands(tutti_comm* comm, tutti_request** request);
  void fold_operands();

  CallKind kind_{}, issued_{};  // in blocks, or with a short part, a call takes its v form
  int rank_ = 0, size_ = 0, root_ = 0;
  bool in_place_ = false;
  PackedBuffer in_, out_;
  PackedBuffer short_part_;  // the input of an allgather, if that does not fill its slot
  SmallParts small_parts_;

  Method method_;
  size_t width_ = 1;  // of an element
  bool user_ = false, in_blocks_ = false;
  UserOp user_op_;
  Scratch operands_;
  std::vector<size_t> counts_;
};

}  // namespace tutti::preload
