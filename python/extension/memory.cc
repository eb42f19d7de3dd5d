#include "python/extension/memory.h"

#include "python/extension/errors.h"

namespace tutti::pytorch {

at::Tensor allocate(int64_t bytes) {
  void* data = nullptr;
  check(tutti_alloc(bytes, &data));
  return at::from_blob(data, {bytes}, tutti_free, at::TensorOptions(at::kByte));
}

}  // namespace tutti::pytorch
