// Makes a collective call in any of its forms, and completes it in any way, beside messages of MPI's own.
#pragma once

#include <string>

#include "tests/mpi/draw.h"
#include "tests/mpi/expect.h"

#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
#define PERSISTENT(Name) MPI_##Name##_init
#else
#include <mpi-ext.h>
#define PERSISTENT(Name) MPIX_##Name##_init
#endif

enum Form { kBlocking, kNonblocking, kPersistent };

struct Step {
  MPI_Comm comm;
  int rank, size, root, most;
  bool in_place, varied, large;
  Form form;
  bool covered = true;
  int calls = 0;
  std::string what{};
  std::vector<Memory*> buffers{};
  size_t digest = 0;

  void record(const Memory& memory) {
    digest = digest * 31 + std::hash<std::string_view>{}({memory.data(), memory.size()});
  }
  // An even number for each of `parts`, and for a v form often 0.
  Numbers draw_counts(int parts) const {
    Numbers counts(parts, 2 * below(most));
    for (int& count : counts)
      if (varied) count = below(4) ? 2 * below(most) : 0;
    return counts;
  }
};

// Each request must be reported exactly once, and the receive with its own status.
inline void complete(Step& step, MPI_Request& request) {
  const int next = (step.rank + 1) % step.size, previous = (step.rank + step.size - 1) % step.size;
  int received = -1, done = 0, index = 0;
  std::array<MPI_Request, 4> all{MPI_REQUEST_NULL, request, MPI_REQUEST_NULL, MPI_REQUEST_NULL};
  std::array<MPI_Status, 4> statuses{};
  std::array<int, 4> indices{}, reported{};
  MPI_Irecv(&received, 1, MPI_INT, previous, 7, step.comm, &all[0]);
  MPI_Isend(&step.rank, 1, MPI_INT, next, 7, step.comm, &all[3]);
  const auto report = [&](int which, const MPI_Status& status) {
    ++reported.at(which);
    EXPECT(which != 0 || (status.MPI_TAG == 7 && status.MPI_SOURCE == previous));
  };
  switch (const int way = below(9, own)) {
    case 0:
    case 1:
      if (way == 0) MPI_Waitall(4, all.data(), statuses.data());
      while (way == 1 && !done) MPI_Testall(4, all.data(), &done, statuses.data());
      for (const int which : {0, 1, 3}) report(which, statuses.at(which));
      break;
    case 2:
    case 3:
      for (done = 1; !done || index != MPI_UNDEFINED;) {
        way == 2 ? MPI_Waitany(4, all.data(), &index, &statuses[0])
                 : MPI_Testany(4, all.data(), &index, &done, &statuses[0]);
        if (done && index != MPI_UNDEFINED) report(index, statuses[0]);
      }
      break;
    case 4:
    case 5:
      while (done != MPI_UNDEFINED) {
        (way == 4 ? MPI_Waitsome : MPI_Testsome)(4, all.data(), &done, indices.data(), statuses.data());
        for (int at = 0; at < done; ++at) report(indices.at(at), statuses.at(at));
      }
      break;
    default:
      for (const int which : {0, 1, 3}) {
        for (done = 0; way == 6 && !done;) MPI_Test(&all.at(which), &done, &statuses[0]);
        while (way == 7 && !done) MPI_Request_get_status(all.at(which), &done, MPI_STATUS_IGNORE);
        if (way != 6) MPI_Wait(&all.at(which), &statuses[0]);
        report(which, statuses[0]);
      }
  }
  EXPECT(received == previous && reported == (std::array{1, 1, 0, 1}));
  EXPECT(all[1] == (step.form == kPersistent ? request : MPI_REQUEST_NULL));
  ++step.calls;
}

// A persistent call first runs on zeros, so its second run must read the buffers afresh.
template <class Blocking, class Start, class Init>
void perform(Step& step, Blocking blocking, Start start, Init init) {
  MPI_Request request = MPI_REQUEST_NULL;
  if (step.form == kBlocking) {
    blocking();
    ++step.calls;
  } else if (step.form == kNonblocking) {
    start(&request);
    complete(step, request);
  } else {
    std::vector<Memory> kept;
    for (Memory* buffer : step.buffers) kept.push_back(*buffer), std::ranges::fill(*buffer, 0);
    init(&request);
    MPI_Start(&request);
    complete(step, request);
    for (size_t index = 0; index < kept.size(); ++index) std::ranges::copy(kept[index], step.buffers[index]->begin());
    MPI_Startall(1, &request);
    complete(step, request);
    MPI_Request_free(&request);
  }
}

#define BY(blocking, start, init, ...)                                                                  \
  perform(                                                                                              \
      step, [&] { blocking(__VA_ARGS__); }, [&](MPI_Request* request) { start(__VA_ARGS__, request); }, \
      [&](MPI_Request* request) { init(__VA_ARGS__, MPI_INFO_NULL, request); })
#define USUAL(Name, name, ...) BY(MPI_##Name, MPI_I##name, PERSISTENT(Name), __VA_ARGS__)
#if MPI_VERSION >= 4
#define CALL(Name, name, ...)                                                                    \
  (step.large ? BY(MPI_##Name##_c, MPI_I##name##_c, MPI_##Name##_init_c, __VA_ARGS__, step.comm) \
              : USUAL(Name, name, __VA_ARGS__, step.comm))
#else
#define CALL(Name, name, ...) USUAL(Name, name, __VA_ARGS__, step.comm)
#endif
