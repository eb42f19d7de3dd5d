#include "bench/tool/cuda_memory.h"

#include <algorithm>

#include "lib/base/error.h"

namespace tutti::bench {

using namespace core::cuda;

CudaMemory::CudaMemory(size_t bytes, int rank)
    : api_(load_driver()), ordinal_(rank % api_.count_devices()), name_(api_.describe(ordinal_)), bytes_(bytes) {
  const InContext current(api_, primary_context(api_, ordinal_), name_);
  const std::string action = "allocate " + core::size_text(bytes);
  api_.check(api_.allocate(&address_, std::max<size_t>(bytes, 1)), name_, action.c_str());
  gpu_ = locate(api_, data(), false).gpu;
}

CudaMemory::~CudaMemory() {
  try {
    const InContext current(api_, primary_context(api_, ordinal_), name_);
    api_.free(address_);
  } catch (const std::exception&) {  // the memory has gone with the context
  }
}

}  // namespace tutti::bench
