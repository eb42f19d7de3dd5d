// Nonblocking and persistent collectives.
//
// The handle that the program gets is a persistent request of MPI's that is never started. So it converts to Fortran
// like any other, and MPI's Wait and Test calls pass over it, and give it an empty status.
#pragma once

#include "lib/mpi/preload/collectives/communicators.h"
#include "lib/mpi/preload/collectives/operation.h"
#include "lib/mpi/preload/report/tally.h"
#include "lib/mpi/preload/requests/handle_table.h"

namespace tutti::preload {

class MpiRequest {
 public:
  // Stores the handle for the program, unless the call is to go to MPI. Throws as Operation does.
  static Reason create(const MpiCall& call, CommRecord& on);
  // For the short way: one that has been used before and has its handle, or null. It goes on to adopt() or recycle().
  static MpiRequest* spare();
  void adopt(tutti_request* started, CallKind kind, Handle comm, CommRecord& on, void* place);
  void recycle();
  // Null for one of MPI's own.
  static MpiRequest* find(Handle handle) {
    MpiRequest* found = by_handle_.find(handle);
    return found && found->in_use_.load(std::memory_order_acquire) ? found : nullptr;
  }
  static bool any_exist();
  // Changes when a request starts, and when one ends that test_among_many has seen.
  static uint64_t events() { return events_.load(); }
  // Completes the orphans that have ended: the requests that the program freed while they ran.
  static void reap() {
    if (any_orphans_.load(std::memory_order_relaxed)) [[unlikely]]
      reap_orphans();
  }
  // Waits for the orphans, and frees the handles that are not in use.
  static void close_all();

  Handle handle() const { return handle_; }
  bool active() const { return state_ != State::inactive; }
  bool startable() const { return persistent_ && !active(); }

  int start();
  // These leave the result in the program's buffer.
  bool test();
  // Unless `directly`, costs next to nothing while the request runs, and makes no progress.
  bool test_among_many(bool directly);
  void wait();
  // MPI's error code for a complete request.
  int code() const { return code_; }
  // Makes a complete request inactive or, unless it is persistent, frees it and nulls the program's handle.
  void retire(void* place);
  void free(void* place);

 private:
  enum class State { inactive, running, complete };

  static void reap_orphans();
  Handle error_comm() const;
  void launch();
  void complete(tutti_status status);
  void discard();
  void note_start();
  void hand_out(void* place);

  static inline HandleTable<MpiRequest>& by_handle_ = *new HandleTable<MpiRequest>;
  static inline std::atomic<uint64_t> events_{0};
  static inline std::atomic<bool> any_orphans_{false};

  Handle handle_ = 0, comm_ = 0;
  std::atomic<bool> in_use_{false}, called_back_{false};
  bool persistent_ = false, watched_ = false;
  bool prepared_ = false;  // its operation
  State state_ = State::inactive;
  int code_ = kSuccess;
  CommRecord *parent_ = nullptr, *on_ = nullptr;  // that of comm_, and the one that it runs on
  tutti_request* running_ = nullptr;
  Operation operation_;
  Sample sample_;
};

// Persistent collectives that went to MPI are counted at each start.
void watch_passed_request(Handle handle, const Sample& sample);

int start_one(void* request);
int start_all(int count, void* requests);
int free_request(void* request);

}  // namespace tutti::preload
