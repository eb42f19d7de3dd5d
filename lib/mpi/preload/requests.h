// Nonblocking and persistent collectives.
//
// The handle that the program gets is a persistent request of MPI's that is never started. So it converts to Fortran
// like any other, and MPI's Wait and Test calls pass over it, and give it an empty status.
#pragma once

#include "lib/mpi/preload/communicators.h"
#include "lib/mpi/preload/operation.h"
#include "lib/mpi/preload/tally.h"

namespace tutti::preload {

class Request {
 public:
  // Stores the handle for the program, unless the call is to go to MPI. Throws as Operation does.
  static Reason create(const Call& call, Communicator& on);
  // Null for one of MPI's own.
  static Request* find(Handle handle);
  static bool any_exist();
  // Frees the handles that are not in use.
  static void close_all();

  Handle handle() const { return handle_; }
  bool active() const { return state_ != State::inactive; }
  bool startable() const { return persistent_ && !active(); }

  int start();
  // Both leave the result in the program's buffer.
  bool test();
  void wait();
  // MPI's error code for a complete request.
  int code() const { return code_; }
  // Makes a complete request inactive or, unless it is persistent, frees it and nulls the program's handle.
  void retire(void* place);
  void free(void* place);

 private:
  enum class State { inactive, running, complete };

  void launch();
  void complete(tutti_status status);
  void recycle();

  Handle handle_ = 0, comm_ = 0;
  std::atomic<bool> in_use_{false};
  bool persistent_ = false;
  State state_ = State::inactive;
  int code_ = kSuccess;
  Communicator* on_ = nullptr;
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
