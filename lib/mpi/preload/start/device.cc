#include "lib/mpi/preload/start/device.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>

#include "lib/base/parse.h"
#include "lib/gpu/cuda_api.h"
#include "lib/mpi/preload/errors.h"
#include "lib/mpi/preload/start/options.h"

namespace tutti::preload {
namespace {

constexpr size_t kMostPacked = 1 << 30;  // MPI_Pack counts in ints

std::optional<bool> switch_in(const char* variable) {
  const char* value = std::getenv(variable);
  return value ? core::parse_switch(core::unquote(value)) : std::nullopt;
}

// Nothing if the MPI cannot be asked.
std::optional<bool> mpi_supports(const char* query) {
  void* function = dlsym(RTLD_DEFAULT, query);
  if (!function) function = host.front.find(query);
  return function ? std::optional(Function{function}() != 0) : std::nullopt;
}

// A driver that works without the usual device files is asked for its devices.
bool has_nvidia_gpu() {
  if (core::cuda::present()) return true;
  const core::cuda::Api* api = core::cuda::loaded_driver();
  return api && api->init && api->init(0) == core::cuda::kSuccess;
}

// The graphics of an Intel CPU count only if the MPI has been set up for them.
bool has_amd_or_intel_gpu() {
  namespace fs = std::filesystem;
  if (access("/dev/kfd", F_OK) == 0) return true;
  std::error_code ignored;
  for (const fs::path& node : fs::directory_iterator("/dev/dri", ignored)) {
    if (!node.filename().string().starts_with("renderD")) continue;
    const fs::path device = "/sys/class/drm" / node.filename() / "device";
    std::string vendor;
    std::ifstream(device / "vendor") >> vendor;
    if (!vendor.empty() && vendor != "0x8086") continue;
    const bool offloads = std::getenv("I_MPI_OFFLOAD") && switch_in("I_MPI_OFFLOAD") != false;
    if (fs::canonical(device, ignored).filename() != "0000:00:02.0" || offloads ||
        mpi_supports("MPIX_Query_ze_support") == true)
      return true;
  }
  return false;
}

// From a repeat's address to its first byte.
ptrdiff_t lead(const Run& run) {
  if (!run.inner || is_opaque(run)) return run.inner ? run.inner->true_lower : 0;
  const Run first = run.inner->run(run.inner->find(0).first);
  return first.offset + lead(first);
}

// A datatype that starts at its first byte, since that is the address by which MPI tells the kind of memory.
Handle type_of(const Run& run, size_t count) {
  Handle item = host.byte, all = 0;
  if (run.inner) {
    std::vector<Run> parts;
    for (size_t index = 0; index < run.inner->run_count(); ++index)
      if (const Run part = run.inner->run(index); part.size()) parts.push_back(part);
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

std::string objection_to_gpus() {
  if (options.host_buffers) return "";
  const std::string promise = "if collectives get only host memory, set TUTTI_MPI_HOST_BUFFERS=1";
  if (has_amd_or_intel_gpu()) return "the host has an AMD or Intel GPU, whose memory Tutti cannot read; " + promise;
  if (switch_in("TUTTI_GPU_BUFFERS") || mpi_supports("MPIX_Query_cuda_support") == false || !has_nvidia_gpu())
    return "";
  return "the host has an NVIDIA GPU, and the MPI may have its own way for that memory; " + promise +
         ", or TUTTI_GPU_BUFFERS=1 for Tutti to copy it through the host";
}

bool on_device(const Run& run, const char* base) {
  const core::cuda::Api* api = core::cuda::loaded_driver();
  int question = core::cuda::kTypeAttribute, type = 0;
  void* answer = &type;
  if (api) api->pointer_attributes(1, &question, &answer, reinterpret_cast<uintptr_t>(base) + run.offset + lead(run));
  return type == core::cuda::kDeviceMemory;
}

void pack_by_mpi(const Run& run, const char* base, size_t from, size_t bytes, char* packed) {
  if (is_opaque(run)) return pack(run, base, from, bytes, packed);
  copy_by_mpi({true, packed}, run, base, from, bytes);
}

void unpack_by_mpi(const Run& run, char* base, size_t from, size_t bytes, const char* packed) {
  if (is_opaque(run)) return unpack(run, base, from, bytes, packed);
  copy_by_mpi({false, const_cast<char*>(packed)}, run, base, from, bytes);
}

}  // namespace tutti::preload
