#include "lib/mpi/preload/requests/completion.h"

#include <algorithm>
#include <cstring>

#include "lib/mpi/preload/requests/progress.h"
#include "lib/mpi/preload/requests/requests.h"

namespace tutti::preload {
namespace {

struct Listed {
  int index;
  MpiRequest* request;
};

// Tutti's active requests among these. To MPI they look inactive.
std::vector<Listed> active_among(int count, const void* handles) {
  std::vector<Listed> own;
  if (!handles || !MpiRequest::any_exist()) return own;
  for (int index = 0; index < count; ++index)
    if (MpiRequest* request = MpiRequest::find(host.load(handles, index)); request && request->active())
      own.push_back({index, request});
  return own;
}

MpiRequest* active_at(const void* place) {
  MpiRequest* request = place ? MpiRequest::find(host.load(place)) : nullptr;
  return request && request->active() ? request : nullptr;
}

void* status_at(void* statuses, int index) {
  return statuses == host.no_status() ? statuses : static_cast<char*>(statuses) + index * host.status_bytes;
}

// Gives a complete request's status and code.
int conclude(MpiRequest& request, void* place, void* status, bool retires) {
  const int code = request.code();
  if (int done = 0; status != host.no_status()) host.Request_get_status(request.handle(), &done, status);
  if (retires) request.retire(place);
  return code;
}

// The result of a call that gives several statuses, each of which holds its own code once any has failed.
class Outcome {
 public:
  Outcome(int code, void* statuses, int filled) : code_(code), statuses_(statuses), filled_(filled) {}

  void add(int index, int code) {
    filled_ = std::max(filled_, index + 1);
    if (code != kSuccess && code_ == kSuccess) {
      code_ = host.error_in_status;
      for (int other = 0; other < filled_; ++other) set(other, kSuccess);
    }
    if (code_ != kSuccess) set(index, code);
  }
  int code() const { return code_; }

 private:
  void set(int index, int code) {
    if (statuses_ != host.no_status())
      std::memcpy(static_cast<char*>(status_at(statuses_, index)) + host.status_error, &code, sizeof code);
  }

  int code_;
  void* statuses_;
  int filled_;
};

int conclude_all(int code, const std::vector<Listed>& own, int count, void* handles, void* statuses, bool retires) {
  Outcome outcome(code, statuses, count);
  for (const auto& [index, request] : own)
    outcome.add(index, conclude(*request, host.address(handles, index), host.no_status(), retires));
  return outcome.code();
}

// Beyond this many handles, testing each of Tutti's would cost far more than MPI's own pass over them.
constexpr int kFewHandles = 16;

// One call for any of these handles. A long list is searched for Tutti's requests only if one may have ended, from
// where the last was found; and else only if MPI has none to give.
template <bool kRetires>
class AnyOf {
 public:
  AnyOf(int count, void* handles, int* index, void* status)
      : count_(count), handles_(handles), index_(index), status_(status) {}

  int test(int* done) {
    const bool news = count_ <= kFewHandles || last_.handles != handles_ || last_.fruitless != MpiRequest::events();
    if (news && search()) return give(done);
    if ((!pending_ || count_ > kFewHandles) && tutti_is_running()) turn_tutti();
    const int code = (kRetires ? host.Testany : host.Request_get_status_any)(count_, handles_, index_, done, status_);
    if (code != kSuccess || (*done && *index_ != kUndefined)) return code;
    if (!news && (!searched_ || (pending_ && pending_->test())) && search()) return give(done);
    if (!pending_ || !*done) return code;
    *done = 0;
    return turn_mpi();
  }

  // Whether MPI may be left to wait by itself.
  bool only_mpi() const { return searched_ && !pending_ && !tutti_is_running(); }

 private:
  struct Last {
    const void* handles = nullptr;
    int found = 0;
    uint64_t fruitless = 0;  // Request::events() before a search that found nothing
  };
  static inline thread_local Last last_;

  bool search() {
    Last& last = last_;
    const uint64_t events = MpiRequest::events();
    const bool many = count_ > kFewHandles;
    const int first = many && last.handles == handles_ && last.found < count_ ? last.found : 0;
    searched_ = true;
    pending_ = nullptr;
    const bool found = MpiRequest::any_exist() && (search(first, count_, many) || search(0, first, many));
    last = {handles_, found ? *index_ : first, found ? events - 1 : events};
    return found;
  }

  bool search(int first, int end, bool many) {
    const Handle null = host.null_request;
    for (int at = first; at < end; ++at) {
      const Handle handle = host.load(handles_, at);
      MpiRequest* own = handle == null ? nullptr : MpiRequest::find(handle);
      if (!own || !own->active()) continue;
      if (many ? own->test_among_many(!pending_) : own->test()) return *index_ = at, found_ = own, true;
      if (!pending_) pending_ = own;
    }
    return false;
  }

  int give(int* done) {
    *done = 1;
    return conclude(*found_, host.address(handles_, *index_), status_, kRetires);
  }

  int count_;
  void* handles_;
  int* index_;
  void* status_;
  bool searched_ = false;
  MpiRequest *pending_ = nullptr, *found_ = nullptr;  // the first of Tutti's that runs, and one that is complete
};

}  // namespace

int wait_one(void* request, void* status) {
  if (MpiRequest* own = active_at(request)) {
    own->wait();
    return conclude(*own, request, status, true);
  }
  if (!tutti_is_running()) return host.Wait(request, status);
  return poll([&](int* done) { return host.Test(request, done, status); });
}

int test_one(void* request, int* done, void* status) {
  if (MpiRequest* own = done ? active_at(request) : nullptr)
    return (*done = own->test()) ? conclude(*own, request, status, true) : turn_mpi();
  if (tutti_is_running()) turn_tutti();
  return host.Test(request, done, status);
}

int inspect_one(Word request, int* done, void* status) {
  if (MpiRequest* own = done ? active_at(&request) : nullptr)
    return (*done = own->test()) ? conclude(*own, nullptr, status, false) : turn_mpi();
  if (tutti_is_running()) turn_tutti();
  return host.Request_get_status(request, done, status);
}

int wait_all(int count, void* handles, void* statuses) {
  const auto own = active_among(count, handles);
  for (const Listed& listed : own) listed.request->wait();
  const int code = tutti_is_running() ? poll([&](int* done) { return host.Testall(count, handles, done, statuses); })
                                      : host.Waitall(count, handles, statuses);
  return conclude_all(code, own, count, handles, statuses, true);
}

template <bool kRetires>
int test_all(int count, void* handles, int* done, void* statuses) {
  const auto own = active_among(done ? count : 0, handles);
  if (!std::ranges::all_of(own, &MpiRequest::test, &Listed::request)) {
    *done = 0;
    return turn_mpi();
  }
  if (tutti_is_running()) turn_tutti();
  const int code = (kRetires ? host.Testall : host.Request_get_status_all)(count, handles, done, statuses);
  return own.empty() || !*done ? code : conclude_all(code, own, count, handles, statuses, kRetires);
}

template <bool kRetires>
int test_any(int count, void* handles, int* index, int* done, void* status) {
  if (handles && index && done) return AnyOf<kRetires>(count, handles, index, status).test(done);
  return (kRetires ? host.Testany : host.Request_get_status_any)(count, handles, index, done, status);
}

template <bool kRetires>
int test_some(int count, void* handles, int* done, int* indices, void* statuses) {
  const auto own = active_among(done && indices ? count : 0, handles);
  if ((own.empty() || count > kFewHandles) && tutti_is_running()) turn_tutti();
  const int code = (kRetires ? host.Testsome : host.Request_get_status_some)(count, handles, done, indices, statuses);
  if (own.empty()) return code;
  if (*done == kUndefined) {
    *done = 0;
    turn_mpi();
  }
  Outcome outcome(code, statuses, *done);
  for (const auto& [index, request] : own) {
    if (!(count > kFewHandles ? request->test_among_many(request == own[0].request) : request->test())) continue;
    outcome.add(*done, conclude(*request, host.address(handles, index), status_at(statuses, *done), kRetires));
    indices[(*done)++] = index;
  }
  return outcome.code();
}

int wait_any(int count, void* handles, int* index, void* status) {
  if (!handles || !index || (!tutti_is_running() && !MpiRequest::any_exist()))
    return host.Waitany(count, handles, index, status);
  AnyOf<true> any(count, handles, index, status);
  for (int done = 0; !any.only_mpi();)
    if (const int code = any.test(&done); code != kSuccess || done) return code;
  return host.Waitany(count, handles, index, status);
}

int wait_some(int count, void* handles, int* done, int* indices, void* statuses) {
  if (!tutti_is_running() && active_among(count, handles).empty())
    return host.Waitsome(count, handles, done, indices, statuses);
  for (;;)
    if (const int code = test_some<true>(count, handles, done, indices, statuses); code != kSuccess || *done)
      return code;
}

template int test_all<true>(int, void*, int*, void*);
template int test_all<false>(int, void*, int*, void*);
template int test_any<true>(int, void*, int*, int*, void*);
template int test_any<false>(int, void*, int*, int*, void*);
template int test_some<true>(int, void*, int*, int*, void*);
template int test_some<false>(int, void*, int*, int*, void*);

}  // namespace tutti::preload
