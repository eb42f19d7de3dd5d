#include "lib/mpi/preload/requests/requests.h"

#include <unordered_map>
#include <utility>

#include "lib/mpi/preload/errors.h"
#include "lib/mpi/preload/pool.h"
#include "lib/mpi/preload/requests/progress.h"

namespace tutti::preload {
namespace {

struct RequestTable {
  ObjectPool<MpiRequest> pool;
  std::atomic<int> in_use{0}, watched{0};
  std::mutex mutex;
  std::unordered_map<Handle, Sample> passed;
  std::vector<MpiRequest*> orphans;
};
RequestTable& requests = *new RequestTable;

void count_passed_start(Handle handle) {
  if (requests.watched == 0) return;
  const std::lock_guard lock(requests.mutex);
  if (const auto found = requests.passed.find(handle); found != requests.passed.end()) {
    ++passed_to_mpi;
    tally(found->second, nullptr);
  }
}

// Open MPI 5's Fortran bindings store their arrays in the request of a collective, so there it has to be one.
// And one with work to do, since a barrier of one rank gets a plain request.
bool handles_hold_arrays() { return host.front.open_mpi && host.Allgather_init.address; }

Handle new_handle() {
  static char from, to;
  Handle handle = 0;
  const int code = handles_hold_arrays()
                       ? host.Allgather_init(&from, 1, host.byte, &to, 1, host.byte, host.self, host.null_info, &handle)
                       : host.Recv_init(nullptr, 0, host.byte, 0, 0, host.self, &handle);
  if (code != kSuccess) throw Refusal{code};
  return handle;
}

}  // namespace

Reason MpiRequest::create(const MpiCall& call, CommRecord& on) {
  const auto recycle = [](MpiRequest* unused) { unused->recycle(); };
  std::unique_ptr<MpiRequest, decltype(recycle)> request(&requests.pool.take());
  request->prepared_ = true;
  if (const Reason reason = request->operation_.prepare(call, on.rank, on.size); reason != Reason::none) return reason;
  if (!request->handle_) {
    request->handle_ = new_handle();
    by_handle_.set(request->handle_, request.get());
  }
  request->comm_ = call.comm;
  add(on.users, 1);
  request->parent_ = &on;
  request->sample_ = sample_of(call, Reason::none);
  request->persistent_ = call.form == CallForm::persistent;
  if (request->persistent_) {
    request->on_ = &private_copy(on);  // as ranks may start persistent requests in different orders
  } else {
    request->on_ = &on;
    request->launch();
  }
  request.release()->hand_out(call.request);
  return Reason::none;
}

MpiRequest* MpiRequest::spare() {
  MpiRequest* const request = requests.pool.take_used();
  if (!request || request->handle_) return request;
  requests.pool.give(*request);
  return nullptr;
}

void MpiRequest::adopt(tutti_request* started, CallKind kind, Handle comm, CommRecord& on, void* place) {
  running_ = started;
  comm_ = comm;
  add(on.users, 1);
  parent_ = on_ = &on;
  sample_.category.kind = kind;
  persistent_ = false;
  ++on.handled;
  note_start();
  hand_out(place);
}

void MpiRequest::hand_out(void* place) {
  in_use_.store(true, std::memory_order_release);
  add(requests.in_use, 1);
  posted_slot(handle_).comm = 0;
  host.store(place, handle_);
}

bool MpiRequest::any_exist() { return requests.in_use.load(std::memory_order_relaxed) > 0; }

void MpiRequest::close_all() {
  for (MpiRequest* orphan : requests.orphans) orphan->wait();  // its peers may need this rank's part
  reap();
  for (MpiRequest& request : requests.pool.all())
    if (request.handle_ && !request.in_use_) host.Request_free(&request.handle_);
}

// The list is taken, as completing a request may call the program's op or error handler.
void MpiRequest::reap_orphans() {
  std::unique_lock lock(requests.mutex);
  std::vector<MpiRequest*> orphans = std::exchange(requests.orphans, {});
  any_orphans_ = false;
  lock.unlock();
  std::erase_if(orphans,
                [](MpiRequest* orphan) { return orphan->test_among_many(false) && (orphan->discard(), true); });
  lock.lock();
  requests.orphans.insert(requests.orphans.end(), orphans.begin(), orphans.end());
  any_orphans_ = !requests.orphans.empty();
}

Handle MpiRequest::error_comm() const { return parent_->freed ? host.world : comm_; }

void MpiRequest::launch() {
  sample_.seconds = 0;
  const Stopwatch stopwatch(sample_.seconds);
  const InsideTutti inside;
  ++on_->handled;
  running_ = operation_.start(on_->tutti);
  note_start();
}

void MpiRequest::note_start() {
  state_ = State::running;
  watched_ = false;
  ++events_;
  add(running_requests, 1);
  expect_requests();
}

int MpiRequest::start() {
  return guarded(error_comm(), sample_.category.kind, [&] { return launch(), kSuccess; });
}

bool MpiRequest::test() {
  if (state_ != State::running) return true;
  int done = 0;
  tutti_status status = TUTTI_OK;
  {
    const Stopwatch stopwatch(sample_.seconds);
    const InsideTutti inside;
    status = tutti_test(running_, &done);
  }
  if (done) complete(status);
  return done;
}

// A callback may come late, in the request's next run, which costs only a test.
bool MpiRequest::test_among_many(bool directly) {
  if (state_ != State::running) return true;
  if (!std::exchange(watched_, true)) {
    called_back_ = false;
    const auto note = [](tutti_status /*status*/, void* request) {
      static_cast<MpiRequest*>(request)->called_back_ = true;
      ++events_;
    };
    if (tutti_on_completion(running_, note, this) != TUTTI_OK) called_back_ = true;
  }
  return (directly || called_back_) && test();
}

void MpiRequest::wait() {
  if (state_ != State::running) return;
  tutti_status status = TUTTI_OK;
  {
    const Stopwatch stopwatch(sample_.seconds);
    const InsideTutti inside;
    status = tutti_wait(running_);
  }
  complete(status);
}

void MpiRequest::complete(tutti_status status) {
  state_ = State::complete;
  add(running_requests, -1);
  const std::unique_ptr<tutti_request, decltype(&tutti_request_free)> ended(running_, tutti_request_free);
  code_ = guarded(error_comm(), sample_.category.kind, [&] {
    if (status != TUTTI_OK) throw TuttiFailure{status, tutti_request_error(running_)};
    if (!prepared_) return kSuccess;
    {
      const Stopwatch stopwatch(sample_.seconds);
      operation_.finish();
    }
    tally(sample_, on_);
    return kSuccess;
  });
}

void MpiRequest::retire(void* place) {
  state_ = State::inactive;
  code_ = kSuccess;
  if (!persistent_) free(place);
}

void MpiRequest::free(void* place) {
  in_use_.store(false, std::memory_order_release);
  add(requests.in_use, -1);
  host.store(place, host.null_request);
  if (test()) return discard();
  const std::lock_guard lock(requests.mutex);
  requests.orphans.push_back(this);
  any_orphans_ = true;
}

void MpiRequest::discard() {
  if (persistent_ && handles_hold_arrays()) {
    by_handle_.set(handle_, nullptr);
    host.Request_free(&handle_);
    handle_ = 0;
  }
  recycle();
}

void MpiRequest::recycle() {
  state_ = State::inactive;
  code_ = kSuccess;
  if (std::exchange(prepared_, false)) operation_.clear();
  if (CommRecord* on = std::exchange(on_, nullptr); on && on != parent_) release(*on);
  if (parent_) release(*std::exchange(parent_, nullptr));
  requests.pool.give(*this);
}

void watch_passed_request(Handle handle, const Sample& sample) {
  const std::lock_guard lock(requests.mutex);
  requests.passed[handle] = sample;
  requests.watched = static_cast<int>(requests.passed.size());
}

int start_one(void* request) {
  if (!request) return host.Start(request);
  if (MpiRequest* own = MpiRequest::find(host.load(request))) {
    if (own->startable()) return own->start();
    Handle null = host.null_request;  // for MPI to refuse
    return host.Start(&null);
  }
  count_passed_start(host.load(request));
  return host.Start(request);
}

int start_all(int count, void* handles) {
  if (count <= 0 || !handles || (!MpiRequest::any_exist() && requests.watched == 0))
    return host.Startall(count, handles);
  for (int index = 0; index < count; ++index)
    if (const int code = start_one(host.address(handles, index))) return code;
  return kSuccess;
}

int free_request(void* request) {
  if (MpiRequest* own = request ? MpiRequest::find(host.load(request)) : nullptr) {
    own->free(request);
    return kSuccess;
  }
  if (request && requests.watched > 0) {
    const std::lock_guard lock(requests.mutex);
    requests.watched -= static_cast<int>(requests.passed.erase(host.load(request)));
  }
  return host.Request_free(request);
}

}  // namespace tutti::preload
