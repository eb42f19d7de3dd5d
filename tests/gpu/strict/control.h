// What tests can ask of the stand-in for the CUDA driver. With NVIDIA's driver, these are null.
#pragma once

#include <cuda.h>

extern "C" {
// After `after` more calls of `function` on the device have succeeded, the next gives `error`. An error of 700 or more
// wrecks the context, as a kernel's fault does, until the device is reset.
[[gnu::weak]] void strict_cuda_fail(int device, const char* function, int after, CUresult error);
// Since the device was last reset.
[[gnu::weak]] size_t strict_cuda_pinned_bytes(int device);
[[gnu::weak]] size_t strict_cuda_copies(int device);
// How often a copy went the other way than the one before it.
[[gnu::weak]] size_t strict_cuda_turns(int device);
}
