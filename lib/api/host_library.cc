// The calls for a library that carries some of a job's traffic itself.
#include "lib/api/guard.h"

using namespace tutti::core;

tutti_status tutti_on_status(tutti_comm* comm, tutti_activity_function describe, void* context) {
  return guarded(__func__, [&] { unwrap(comm).context().inspector.set_host(describe, context); });
}

tutti_status tutti_on_note(tutti_comm* comm, tutti_note_function receive, void* context) {
  return guarded(__func__, [&] {
    unwrap(comm).context().monitor.on_note([=](int peer, std::string_view bytes) {
      if (receive) receive(peer, bytes.data(), bytes.size(), context);
    });
  });
}

tutti_status tutti_send_note(tutti_comm* comm, int peer, const void* data, size_t bytes) {
  return guarded(__func__, [&] {
    Context& context = unwrap(comm).context();
    if (peer < 0 || peer >= context.job.roster.size() || peer == context.job.roster.rank)
      fail(TUTTI_ERR_ARGUMENT, "the peer is ", peer, ", which is no other rank of the job");
    if (bytes > TUTTI_LONGEST_NOTE) fail(TUTTI_ERR_ARGUMENT, "a note holds at most ", TUTTI_LONGEST_NOTE, " bytes");
    const char& first = required(static_cast<const char*>(data), "data");
    context.mesh.send(peer, message::Note{message::Note::host_library, {&first, bytes}});
  });
}
