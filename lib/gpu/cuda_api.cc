#include "lib/gpu/cuda_api.h"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cctype>

#include "lib/base/error.h"

namespace tutti::core::cuda {
namespace {

constexpr const char* kLibrary = "libcuda.so.1";

// How many libraries the process has ever loaded. This makes no system call.
unsigned long long loads_so_far() {
  unsigned long long loads = 0;
  const auto read_first = [](dl_phdr_info* info, size_t /*size*/, void* result) {
    *static_cast<unsigned long long*>(result) = info->dlpi_adds;
    return 1;
  };
  dl_iterate_phdr(read_first, &loads);
  return loads;
}

}  // namespace

Api::Api(void* library) {
#define TUTTI_CUDA_BIND(name, symbol, ...)                          \
  name = reinterpret_cast<decltype(name)>(dlsym(library, #symbol)); \
  if (!name) missing = #symbol;
  TUTTI_CUDA_FUNCTIONS(TUTTI_CUDA_BIND)
}

void Api::check(Result result, const std::string& who, const char* action) const {
  if (result == kSuccess) return;
  const char *name = nullptr, *words = nullptr;
  error_name(result, &name);
  error_text(result, &words);
  if (!name || !words) fail(TUTTI_ERR_RESOURCE, who, " cannot ", action, ": CUDA error ", result);
  fail(TUTTI_ERR_RESOURCE, who, " cannot ", action, ": ", words, " (", name, ")");
}

void Api::check_age() const {
  if (missing)
    fail(TUTTI_ERR_RESOURCE, "the CUDA driver lacks ", missing, "; GPU buffers need one for CUDA 12 or later");
}

int Api::count_devices() const {
  int count = 0;
  check(device_count(&count), "the CUDA driver", "count its GPUs");
  return count;
}

std::string Api::bus(int ordinal) const {
  int handle = 0;
  std::array<char, 32> id{};
  check(device(&handle, ordinal), text("GPU ", ordinal), "be found");
  check(device_bus(id.data(), id.size(), handle), text("GPU ", ordinal), "give its address");
  std::ranges::transform(id, id.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return id.data();
}

std::string Api::describe(int ordinal) const {
  int handle = 0;
  std::array<char, 256> model{};
  check(device(&handle, ordinal), text("GPU ", ordinal), "be found");
  check(device_name(model.data(), model.size(), handle), text("GPU ", ordinal), "give its name");
  return text("GPU ", ordinal, " (", model.data(), ", ", bus(ordinal), ")");
}

bool present() {
  // On Linux, before and after its device files are made; under WSL; and on Jetson.
  return std::ranges::any_of(std::array{"/proc/driver/nvidia", "/dev/nvidiactl", "/dev/dxg", "/dev/nvmap"},
                             [](const char* path) { return access(path, F_OK) == 0; });
}

// The CUDA runtime loads the driver at its first call, which is often long after tutti_init.
const Api* loaded_driver() {
  static std::atomic<const Api*> found{nullptr};
  static std::atomic<unsigned long long> loads_without{0};
  if (const Api* api = found.load(std::memory_order_acquire)) return api;
  const unsigned long long loads = loads_so_far();
  if (loads == loads_without.load(std::memory_order_relaxed)) return nullptr;
  void* library = dlopen(kLibrary, RTLD_LAZY | RTLD_NOLOAD);
  if (!library) {
    loads_without = loads;
    return nullptr;
  }
  static const Api api(library);
  return found = &api;
}

const Api& load_driver() {
  if (!dlopen(kLibrary, RTLD_LAZY)) fail(TUTTI_ERR_RESOURCE, "there is no CUDA driver: ", dlerror());
  const Api& api = *loaded_driver();
  api.check_age();
  api.check(api.init(0), "the CUDA driver", "start");
  return api;
}

}  // namespace tutti::core::cuda
