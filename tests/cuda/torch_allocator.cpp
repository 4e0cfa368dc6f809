// Stands in for libc10_cuda.so: it calls `cudaMalloc` through the loader, and once more after a failure.
#include "tests/cuda/torch_allocator.hpp"

#include "runtime/cuda/driver.hpp"

// NOLINTNEXTLINE(*-identifier-naming)
extern "C" int cuMemAllocAsync(comet::cuda::Address* address, std::size_t size, CUstream_st* stream);

namespace {
CUstream_st* current_stream = nullptr;
}

// NOLINTNEXTLINE(*-identifier-naming)
extern "C" [[gnu::visibility("default"), gnu::weak]] int cudaMalloc(void** memory, std::size_t size) {
  return cuMemAllocAsync(reinterpret_cast<comet::cuda::Address*>(memory), size, current_stream);
}

std::byte* allocate_as_torch(std::size_t size, void* stream) {
  current_stream = static_cast<CUstream_st*>(stream);
  void* memory = nullptr;
  for (int attempt = 0; attempt < 2; ++attempt) {
    if (cudaMalloc(&memory, size) == comet::cuda::success) return static_cast<std::byte*>(memory);
  }
  return nullptr;
}
