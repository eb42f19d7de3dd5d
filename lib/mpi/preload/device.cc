#include "lib/mpi/preload/device.h"

#include "lib/gpu/cuda_api.h"
#include "lib/mpi/preload/errors.h"

namespace tutti::preload {
namespace {

constexpr size_t kMostPacked = 1 << 30;  // MPI_Pack counts in ints

// From a repeat's address to its first byte.
ptrdiff_t lead(const Run& run) { return run.inner ? run.inner->runs[0].offset + lead(run.inner->runs[0]) : 0; }

// A datatype that starts at its first byte, since that is the address by which MPI tells the kind of memory.
Handle type_of(const Run& run, size_t count) {
  Handle item = host.byte, all = 0;
  if (run.inner) {
    const std::vector<Run>& parts = run.inner->runs;
    const std::vector<int> ones(parts.size(), 1);
    std::vector<ptrdiff_t> starts;
    std::vector<Handle> types(parts.size());
    for (const Run& part : parts) {
      host.store(host.address(types.data(), starts.size()), type_of(part, part.count));
      starts.push_back(part.offset + lead(part) - lead(run));
    }
    item = 0;
    host.Type_create_struct(static_cast<int>(parts.size()), ones.data(), starts.data(), types.data(), &item);
    for (size_t index = 0; index < parts.size(); ++index) host.Type_free(host.address(types.data(), index));
  }
  host.Type_create_hvector(static_cast<int>(count), run.inner ? 1 : static_cast<int>(run.bytes), run.stride, item,
                           &all);
  if (run.inner) host.Type_free(&item);
  return all;
}

struct MpiCopier {
  bool packs;
  char* packed;

  void plain(uintptr_t at, size_t bytes) { whole({0, 1, 0, bytes}, at, 1); }

  void whole(const Run& run, uintptr_t at, size_t count) {
    if (count == 0) return;
    Handle type = type_of(run, count);
    host.Type_commit(&type);
    int position = 0;
    const int bytes = static_cast<int>(count * run.bytes);
    const int code = packs ? host.Pack(at + lead(run), 1, type, packed, bytes, &position, host.self)
                           : host.Unpack(packed, bytes, &position, at + lead(run), 1, type, host.self);
    host.Type_free(&type);
    if (code != kSuccess) throw Refusal{code};
    packed += bytes;
  }
};

void copy_by_mpi(MpiCopier copier, const Run& run, const char* base, size_t from, size_t bytes) {
  for (size_t done = 0; done < bytes; done += kMostPacked)
    copy_range(copier, run, reinterpret_cast<uintptr_t>(base), from + done, std::min(kMostPacked, bytes - done));
}

}  // namespace

bool on_device(const Run& run, const char* base) {
  const core::cuda::Api* api = core::cuda::loaded_driver();
  int question = core::cuda::kTypeAttribute, type = 0;
  void* answer = &type;
  if (api) api->pointer_attributes(1, &question, &answer, reinterpret_cast<uintptr_t>(base) + run.offset + lead(run));
  return type == core::cuda::kDeviceMemory;
}

void pack_by_mpi(const Run& run, const char* base, size_t from, size_t bytes, char* packed) {
  copy_by_mpi({true, packed}, run, base, from, bytes);
}

void unpack_by_mpi(const Run& run, char* base, size_t from, size_t bytes, const char* packed) {
  copy_by_mpi({false, const_cast<char*>(packed)}, run, base, from, bytes);
}

}  // namespace tutti::preload
