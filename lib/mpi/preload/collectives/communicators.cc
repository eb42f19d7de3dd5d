#include "lib/mpi/preload/collectives/communicators.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "lib/mpi/preload/errors.h"
#include "lib/mpi/preload/pool.h"
#include "lib/mpi/preload/watch/activity.h"

namespace tutti::preload {
namespace {

using Members = std::shared_ptr<const std::vector<int>>;

struct Registry {
  tutti_comm* context = nullptr;
  ObjectPool<CommRecord> records;
  int key = 0;  // of the attribute that holds a record
  std::atomic<uint64_t> own_labels{0};
  std::mutex mutex;  // for the members of a record, which any call on its communicator may fill in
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

Members known_members(const CommRecord& record) {
  const std::lock_guard lock(registry.mutex);
  return record.members;
}

Members fill_in_members(CommRecord& record, Handle comm) {
  if (Members known = known_members(record)) return known;
  Members members = members_of(comm);
  const std::lock_guard lock(registry.mutex);
  return record.members ? record.members : record.members = std::move(members);
}

CommRecord& new_record(uint64_t label, Members members) {
  CommRecord& record = registry.records.take();
  record.label = label;
  record.children = 0;
  record.slots = {};
  record.members = std::move(members);
  record.users = 1;
  record.freed = false;
  return record;
}

void join(CommRecord& record) {
  const std::vector<int>& members = *record.members;
  record.size = static_cast<int>(members.size());
  require(tutti_subset(registry.context, members.data(), record.size, record.label, &record.tutti));
  require(tutti_accept_short_parts(record.tutti, nullptr));
  record.rank = tutti_rank(record.tutti);
}

CommRecord* find_record(Handle comm) {
  if (CommRecord* known = cached(comm)) return known;
  CommRecord* record = nullptr;
  int found = 0;
  if (comm && comm != host.null_comm) host.Comm_get_attr(comm, registry.key, &record, &found);
  return found ? record : nullptr;
}

void enter(Handle comm, uint64_t label, Members members) {
  forget_communicator(comm);
  host.Comm_set_attr(comm, registry.key, &new_record(label, std::move(members)));
}

// MPI calls these two by whatever name, binding or library handle it was asked to duplicate or free a communicator.
int copy_record(Word /*comm*/, int /*key*/, void* /*context*/, CommRecord* parent, CommRecord** copy, int* copied) try {
  *copy = &new_record(parent->next_label(), known_members(*parent));
  *copied = 1;
  return kSuccess;
} catch (const std::bad_alloc&) {
  return host.error_no_memory;
}

int forget_record(Word comm, int /*key*/, CommRecord* record, void* /*context*/) {
  forget_communicator(host.handle(comm));
  record->handle = 0;
  record->freed = true;
  release(*record);
  return kSuccess;
}

}  // namespace

uint64_t CommRecord::next_label() { return label_from(label, ++children); }

CommRecord* attached(Handle comm) {
  if (CommRecord* known = cached(comm)) return known;
  CommRecord* record = find_record(comm);
  if (!record) return nullptr;
  if (!record->tutti) {
    fill_in_members(*record, comm);
    join(*record);
    require(tutti_set_name(record->tutti, communicator_name(comm).c_str()));
  }
  record->handle.store(comm, std::memory_order_release);
  cache_slot(comm).store(record, std::memory_order_release);
  return record;
}

Members world_ranks(Handle comm) {
  CommRecord* record = tutti_started ? find_record(comm) : nullptr;
  return record ? fill_in_members(*record, comm) : nullptr;
}

std::string communicator_name(Handle comm) {
  std::array<char, 256> name{};  // more than MPI_MAX_OBJECT_NAME in any MPI
  int length = 0;
  host.Comm_get_name(comm, name.data(), &length);
  return name.data();
}

CommRecord& private_copy(CommRecord& parent) {
  CommRecord& copy = new_record(parent.next_label(), parent.members);
  join(copy);
  return copy;
}

void release(CommRecord& communicator) {
  if (add(communicator.users, -1) > 0) return;
  tutti_destroy(std::exchange(communicator.tutti, nullptr));
  communicator.members.reset();
  communicator.waited.clear();
  registry.records.give(communicator);
}

void note_creation(Lineage lineage, Handle parent, Handle made) {
  if (lineage == Lineage::child) {
    CommRecord* known = find_record(parent);
    if (!known) return;
    const uint64_t label = known->next_label();
    if (made != host.null_comm) enter(made, label, nullptr);
  } else if (made != host.null_comm) {
    // If it joins two jobs, every member sees a stranger, who may not have the preload.
    Members members = members_of(made);
    if (std::ranges::count(*members, kUndefined)) return;
    uint64_t label = label_from(label_from(3, host.rank), ++registry.own_labels);
    host.Bcast(&label, int{sizeof label}, host.byte, 0, made);
    enter(made, label, std::move(members));
  }
}

void open_communicators(tutti_comm* context) {
  registry.context = context;
  host.Comm_create_keyval(copy_record, forget_record, &registry.key, nullptr);
  enter(host.world, label_from(0, 1), members_of(host.world));
  enter(host.self, label_from(0, 2), nullptr);
}

uint64_t close_communicators() {
  uint64_t handled = 0;
  for (CommRecord& record : registry.records.all()) {
    handled += record.handled;
    tutti_destroy(std::exchange(record.tutti, nullptr));
  }
  host.Comm_free_keyval(&registry.key);
  return handled;
}

}  // namespace tutti::preload
