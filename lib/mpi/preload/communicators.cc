#include "lib/mpi/preload/communicators.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <utility>

#include "lib/mpi/preload/errors.h"
#include "lib/mpi/preload/pool.h"

namespace tutti::preload {
namespace {

using Members = std::shared_ptr<const std::vector<int>>;

struct Registry {
  tutti_comm* context = nullptr;
  Pool<Communicator> records;
  std::mutex mutex;
  std::unordered_map<Handle, Communicator*> by_handle;
  std::atomic<uint64_t> own_labels{0};
};
Registry& registry = *new Registry;

// The finaliser of SplitMix64, kept from 0, which means no label to Tutti.
uint64_t label_from(uint64_t parent, uint64_t number) {
  uint64_t value = parent + number * 0x9e3779b97f4a7c15;
  value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
  value = (value ^ value >> 27) * 0x94d049bb133111eb;
  return std::max<uint64_t>(1, value ^ value >> 31);
}

Members members_of(Handle comm) {
  Handle group = 0, world = 0;
  int size = 0;
  host.Comm_size(comm, &size);
  std::vector<int> ranks(size), members(size);
  std::iota(ranks.begin(), ranks.end(), 0);
  if (comm == host.world) return std::make_shared<std::vector<int>>(std::move(ranks));
  host.Comm_group(comm, &group);
  host.Comm_group(host.world, &world);
  host.Group_translate_ranks(group, size, ranks.data(), world, members.data());
  host.Group_free(&group);
  host.Group_free(&world);
  return std::make_shared<std::vector<int>>(std::move(members));
}

Communicator& new_record(uint64_t label, Members members) {
  Communicator& record = registry.records.take();
  record.label = label;
  record.children = 0;
  record.members = std::move(members);
  record.users = 1;
  return record;
}

void join(Communicator& record) {
  const std::vector<int>& members = *record.members;
  record.size = static_cast<int>(members.size());
  require(tutti_subset(registry.context, members.data(), record.size, record.label, &record.tutti));
  record.rank = tutti_rank(record.tutti);
}

Communicator* find_record(Handle comm) {
  if (Communicator* known = cached(comm)) return known;
  const std::lock_guard lock(registry.mutex);
  const auto found = registry.by_handle.find(comm);
  return found == registry.by_handle.end() ? nullptr : found->second;
}

void enter(Handle comm, uint64_t label, Members members) {
  Communicator& record = new_record(label, std::move(members));
  const std::lock_guard lock(registry.mutex);
  if (Communicator* stale = std::exchange(registry.by_handle[comm], &record)) stale->handle = 0;
}

// First, since MPI may give the handle to another thread at once. So collectives in the destructors of attributes go to
// MPI, on every rank alike.
int forget_and_free(void* place, Function host_free) {
  const Handle comm = place ? host.load(place) : host.world;
  if (comm != host.world && comm != host.self) {  // which MPI refuses
    std::unique_lock lock(registry.mutex);
    const auto entry = registry.by_handle.extract(comm);
    lock.unlock();
    if (entry) {
      entry.mapped()->handle = 0;
      release(*entry.mapped());
    }
  }
  return host_free(place);
}

}  // namespace

uint64_t Communicator::next_label() { return label_from(label, ++children); }

bool is_known(Handle comm) { return find_record(comm); }

Communicator* attached(Handle comm) {
  if (Communicator* known = cached(comm)) return known;
  Communicator* record = find_record(comm);
  if (!record) return nullptr;
  if (!record->members) record->members = members_of(comm);
  if (!record->tutti) join(*record);
  record->handle.store(comm, std::memory_order_release);
  cache_slot(comm).store(record, std::memory_order_release);
  return record;
}

Communicator& private_copy(Communicator& parent) {
  Communicator& copy = new_record(parent.next_label(), parent.members);
  join(copy);
  return copy;
}

void release(Communicator& communicator) {
  if (--communicator.users > 0) return;
  tutti_destroy(std::exchange(communicator.tutti, nullptr));
  communicator.members.reset();
  communicator.waited.clear();
  registry.records.give(communicator);
}

void note_creation(Lineage lineage, Handle parent, Handle made) {
  if (lineage != Lineage::members) {
    Communicator* known = find_record(parent);
    if (!known) return;
    const uint64_t label = known->next_label();
    if (made != host.null_comm) enter(made, label, lineage == Lineage::copy ? known->members : nullptr);
  } else if (made != host.null_comm) {
    // If it joins two jobs, every member sees a stranger, who may not have the preload.
    Members members = members_of(made);
    if (std::ranges::count(*members, kUndefined)) return;
    uint64_t label = label_from(label_from(3, host.rank), ++registry.own_labels);
    host.Bcast(&label, int{sizeof label}, host.byte, 0, made);
    enter(made, label, std::move(members));
  }
}

int free_communicator(void* comm) { return forget_and_free(comm, host.Comm_free); }
int disconnect_communicator(void* comm) { return forget_and_free(comm, host.Comm_disconnect); }

void open_communicators(tutti_comm* context) {
  registry.context = context;
  enter(host.world, label_from(0, 1), members_of(host.world));
  enter(host.self, label_from(0, 2), nullptr);
}

uint64_t close_communicators() {
  uint64_t handled = 0;
  for (Communicator& record : registry.records.all()) {
    handled += record.handled;
    tutti_destroy(std::exchange(record.tutti, nullptr));
  }
  tutti_destroy(registry.context);
  return handled;
}

}  // namespace tutti::preload
