core_sources += \
  lib/gpu/buffer.cc lib/gpu/buffer.h lib/gpu/cuda.cc lib/gpu/cuda.h lib/gpu/cuda_api.cc lib/gpu/cuda_api.h \
  lib/gpu/gpu.cc lib/gpu/gpu.h
