#include "lib/mpi/preload/watch/thread_calls.h"

namespace tutti::preload {
namespace {

ThreadEntry first_entry{first_thread, nullptr};
std::atomic<ThreadEntry*> entries{&first_entry};

thread_local ThreadEntry* own_entry = nullptr;

ThreadEntry* take_entry() {
  for (ThreadEntry* entry = entries; entry; entry = entry->next)
    if (!entry->alive.exchange(true)) return entry;
  auto* entry = new ThreadEntry{*new ThreadCalls, entries};
  while (!entries.compare_exchange_weak(entry->next, entry)) continue;
  return entry;
}

struct EndOfThread {
  ~EndOfThread() { own_entry->alive = false; }
};

}  // namespace

ThreadCalls& this_thread_calls() {
  if (!threads_overlap) return first_thread;
  if (!own_entry) {
    own_entry = take_entry();
    thread_local const EndOfThread end;
  }
  return own_entry->calls;
}

void watch_threads() {
  int level = 0;
  host.Query_thread(&level);
  threads_overlap = level == kThreadMultiple;
  own_entry = &first_entry;
}

const ThreadEntry* thread_entries() { return entries; }

}  // namespace tutti::preload
