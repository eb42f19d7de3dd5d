// MPI's blocking point-to-point calls. While a request of Tutti's runs, each is its nonblocking form in a loop that
// turns Tutti too.
#pragma once

#include "lib/mpi/preload/requests/progress.h"

namespace tutti::preload {

inline int await(Handle request, void* status) {
  return poll([&](int* done) { return host.Test(&request, done, status); });
}

inline int send_by(int route, Function start, Word data, int count, Word type, int peer, int tag, Word comm) {
  if (!tutti_is_running()) return host.next(route)(data, count, type, peer, tag, comm);
  Handle request = 0;
  const int code = start(data, count, type, peer, tag, comm, &request);
  return code != kSuccess ? code : await(request, host.no_status());
}

inline int send_standard(Word data, int count, Word type, int peer, int tag, Word comm) {
  return send_by(ROUTE_MPI_Send, host.Isend, data, count, type, peer, tag, comm);
}

inline int send_synchronous(Word data, int count, Word type, int peer, int tag, Word comm) {
  return send_by(ROUTE_MPI_Ssend, host.Issend, data, count, type, peer, tag, comm);
}

// MPICH gives another status for a nonblocking receive from MPI_PROC_NULL.
inline int receive(Word data, int count, Word type, int peer, int tag, Word comm, void* status) {
  if (!tutti_is_running() || peer == host.proc_null)
    return host.next(ROUTE_MPI_Recv)(data, count, type, peer, tag, comm, status);
  Handle request = 0;
  const int code = host.Irecv(data, count, type, peer, tag, comm, &request);
  return code != kSuccess ? code : await(request, status);
}

inline int send_and_receive(Word in, int in_count, Word in_type, int to, int in_tag, Word out, int out_count,
                            Word out_type, int from, int out_tag, Word comm, void* status) {
  if (!tutti_is_running())
    return host.next(ROUTE_MPI_Sendrecv)(in, in_count, in_type, to, in_tag, out, out_count, out_type, from, out_tag,
                                         comm, status);
  Handle request = 0;
  if (const int code = host.Isend(in, in_count, in_type, to, in_tag, comm, &request)) return code;
  const int received = receive(out, out_count, out_type, from, out_tag, comm, status);
  const int sent = await(request, host.no_status());
  return received != kSuccess ? received : sent;
}

inline int probe(int peer, int tag, Word comm, void* status) {
  if (!tutti_is_running()) return host.next(ROUTE_MPI_Probe)(peer, tag, comm, status);
  return poll([&](int* found) { return host.Iprobe(peer, tag, comm, found, status); });
}

inline int probe_once(int peer, int tag, Word comm, int* found, void* status) {
  if (tutti_is_running()) turn_tutti();
  return host.next(ROUTE_MPI_Iprobe)(peer, tag, comm, found, status);
}

inline int match(int peer, int tag, Word comm, void* message, void* status) {
  if (!tutti_is_running()) return host.next(ROUTE_MPI_Mprobe)(peer, tag, comm, message, status);
  return poll([&](int* found) { return host.Improbe(peer, tag, comm, found, message, status); });
}

inline int match_once(int peer, int tag, Word comm, int* found, void* message, void* status) {
  if (tutti_is_running()) turn_tutti();
  return host.next(ROUTE_MPI_Improbe)(peer, tag, comm, found, message, status);
}

}  // namespace tutti::preload
