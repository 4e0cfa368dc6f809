// A simulated CUDA runtime. SIMULATED_SEED orders the streams, and SIMULATED_CAPACITY caps the device's
// bytes.
#pragma GCC visibility push(default)
#include <cuda_runtime_api.h>
#pragma GCC visibility pop

#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <utility>

#include "tests/cuda/simulator/simulator.hpp"
#include "tests/cudnn/simulated/driver.hpp"
#include "tests/cudnn/simulated/plain_kernels.hpp"

using comet::simulated::enter_context;

namespace {

std::size_t variable(const char* name, std::size_t otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::strtoull(text, nullptr, 10) : otherwise;
}

[[gnu::constructor]] void set_up() {
  comet::simulator::restart(variable("SIMULATED_SEED", 1),
                            {.capacity = variable("SIMULATED_CAPACITY", std::size_t{1} << 30)});
}

thread_local cudaError_t last_error = cudaSuccess;

CUdeviceptr address(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

}  // namespace

// The two sets of statuses agree on those that occur here.
template <class Function, class... Arguments>
static cudaError_t call(Function function, Arguments... arguments) {
  enter_context();
  const auto status = static_cast<cudaError_t>(function(arguments...));
  if (status != cudaSuccess) last_error = status;
  return status;
}

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorMemoryAllocation ? "out of memory" : "failed";
}
cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }
cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
cudaError_t cudaSetDevice(int device) {
  return enter_context(), device == 0 ? cudaSuccess : cudaErrorInvalidDevice;
}
cudaError_t cudaMalloc(void** devPtr, size_t size) {
  return call(DRIVER(cuMemAlloc), reinterpret_cast<CUdeviceptr*>(devPtr), size);
}
cudaError_t cudaFree(void* devPtr) {
  return devPtr != nullptr ? call(DRIVER(cuMemFree), address(devPtr)) : cudaSuccess;
}
cudaError_t cudaMemGetInfo(size_t* free, size_t* total) { return call(DRIVER(cuMemGetInfo), free, total); }
cudaError_t cudaStreamCreate(cudaStream_t* pStream) { return call(DRIVER(cuStreamCreate), pStream, 0); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return call(DRIVER(cuStreamSynchronize), stream); }

cudaError_t cudaMemcpyAsync(void* dst, const void* src, size_t count, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  if (kind == cudaMemcpyHostToDevice)
    return call(DRIVER(cuMemcpyHtoDAsync), address(dst), src, count, stream);
  if (kind == cudaMemcpyDeviceToHost)
    return call(DRIVER(cuMemcpyDtoHAsync), dst, address(src), count, stream);
  return call(DRIVER(cuMemcpyDtoDAsync), address(dst), address(src), count, stream);
}

cudaError_t cudaMemcpy(void* dst, const void* src, size_t count, cudaMemcpyKind kind) {
  const cudaError_t status = cudaMemcpyAsync(dst, src, count, kind, nullptr);
  return status != cudaSuccess ? status : cudaStreamSynchronize(nullptr);
}

void comet::simulated::launch_plain(const char* name, dim3 grid, dim3 block, void** arguments) {
  static std::map<std::string, CUkernel> kernels;
  CUkernel& kernel = kernels[name];
  if (kernel == nullptr && call(DRIVER(cuLibraryGetKernel), &kernel, nullptr, name) != cudaSuccess) return;
  call(DRIVER(cuLaunchKernel), reinterpret_cast<CUfunction>(kernel), grid.x, grid.y, grid.z, block.x, block.y,
       block.z, 0, nullptr, arguments, nullptr);
}

/// It also prints the most physical memory that was in use since the last call.
cudaError_t cudaDeviceSynchronize() {
  enter_context();
  const auto synchronise =
      reinterpret_cast<CUresult (*)()>(comet::simulated::driver_symbol("cuCtxSynchronize"));
  const auto status = static_cast<cudaError_t>(synchronise());
  std::printf("simulated_peak %zu\n", comet::simulator::take_peak_bytes());
  return status;
}
