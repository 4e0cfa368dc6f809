// A library that links to the driver, and that a program loads in the middle of training.
#include <cuda.h>

#include <chrono>
#include <thread>

namespace {

/// The loader's lock is held meanwhile.
[[gnu::constructor]] void allocate_slowly() {
  std::this_thread::sleep_for(std::chrono::milliseconds(300));
  CUdeviceptr address = 0;
  CUcontext context = nullptr;
  cuDevicePrimaryCtxRetain(&context, 0);
  cuCtxPushCurrent(context);
  if (cuMemAlloc(&address, 8) == CUDA_SUCCESS) cuMemFree(address);
  cuCtxPopCurrent(&context);
}

}  // namespace

extern "C" [[gnu::visibility("default")]] int download(void* target, CUdeviceptr source, size_t size,
                                                       CUstream stream) {
  return cuMemcpyDtoHAsync(target, source, size, stream);
}
