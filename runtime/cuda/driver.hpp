// The part of CUDA's driver API that the runtime calls. It is declared here, so that no toolkit is needed.
#pragma once

#include <cstddef>
#include <stdexcept>
#include <string>

#include "runtime/device_full.hpp"

// The driver's own opaque types.
struct CUctx_st;
struct CUevent_st;
struct CUfunc_st;
struct CUmod_st;
struct CUstream_st;

// Each gives a name, the suffix of its symbol, and its parameters. All return a status.
#define LIBCOMET_DRIVER_CALLS(X)                                                                             \
  X(cuCtxGetCurrent, , (CUctx_st**))                                                                         \
  X(cuCtxPopCurrent, _v2, (CUctx_st**))                                                                      \
  X(cuCtxPushCurrent, _v2, (CUctx_st*))                                                                      \
  X(cuDeviceGet, , (int*, int))                                                                              \
  X(cuDevicePrimaryCtxGetState, , (int, unsigned*, int*))                                                    \
  X(cuDevicePrimaryCtxRetain, , (CUctx_st**, int))                                                           \
  X(cuDriverGetVersion, , (int*))                                                                            \
  X(cuEventCreate, , (CUevent_st**, unsigned))                                                               \
  X(cuEventQuery, , (CUevent_st*))                                                                           \
  X(cuEventRecord, , (CUevent_st*, CUstream_st*))                                                            \
  X(cuEventSynchronize, , (CUevent_st*))                                                                     \
  X(cuGetErrorName, , (int, const char**))                                                                   \
  X(cuLaunchKernel, ,                                                                                        \
    (CUfunc_st*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, CUstream_st*, void**, \
     void**))                                                                                                \
  X(cuMemHostAlloc, , (void**, std::size_t, unsigned))                                                       \
  X(cuMemHostGetDevicePointer, _v2, (comet::cuda::Address*, void*, unsigned))                                \
  X(cuMemcpyDtoDAsync, _v2, (comet::cuda::Address, comet::cuda::Address, std::size_t, CUstream_st*))         \
  X(cuMemcpyDtoHAsync, _v2, (void*, comet::cuda::Address, std::size_t, CUstream_st*))                        \
  X(cuMemcpyHtoDAsync, _v2, (comet::cuda::Address, const void*, std::size_t, CUstream_st*))                  \
  X(cuMemsetD32Async, , (comet::cuda::Address, unsigned, std::size_t, CUstream_st*))                         \
  X(cuModuleGetFunction, , (CUfunc_st**, CUmod_st*, const char*))                                            \
  X(cuModuleLoadData, , (CUmod_st**, const void*))                                                           \
  X(cuPointerGetAttribute, , (void*, int, comet::cuda::Address))                                             \
  X(cuStreamCreate, , (CUstream_st**, unsigned))                                                             \
  X(cuStreamGetCtx, , (CUstream_st*, CUctx_st**))                                                            \
  X(cuStreamIsCapturing, , (CUstream_st*, int*))                                                             \
  X(cuStreamSynchronize, , (CUstream_st*))                                                                   \
  X(cuStreamWaitEvent, , (CUstream_st*, CUevent_st*, unsigned))                                              \
  X(cuThreadExchangeStreamCaptureMode, , (int*))

namespace comet::cuda {

using Address = unsigned long long;

inline Address address_of(const void* pointer) { return reinterpret_cast<Address>(pointer); }

template <class T>
T* pointer_to(Address address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr): the driver deals in integers.
}

inline constexpr int success = 0;
inline constexpr int out_of_memory = 2;
inline constexpr int not_ready = 600;
inline constexpr int unknown_error = 999;
/// What the default stream answers while a stream that it synchronises with is being captured.
inline constexpr int implicit_capture = 906;
inline constexpr int relaxed_capture = 2;
inline constexpr int pointer_device = 9;
inline constexpr unsigned event_without_timing = 2;
inline constexpr unsigned mapped_for_devices = 2;
inline constexpr unsigned non_blocking_stream = 1;

class DriverError : public std::runtime_error {
 public:
  explicit DriverError(const std::string& message, int status = unknown_error)
      : std::runtime_error(message), status_(status) {}
  [[nodiscard]] int status() const { return status_; }

 private:
  int status_;
};

class OutOfMemory : public DriverError, public DeviceFull {
 public:
  explicit OutOfMemory(const std::string& message = "the device is out of memory")
      : DriverError(message, out_of_memory) {}
};

/// A function of libcuda.so.1, by a name that lives for ever. Only the first call for each takes the loader's
/// lock. Throws DriverError if there is no driver, or it lacks the symbol.
void* find_in_driver(const char* symbol);

/// A member for each call, found as the object is made. For use inside a struct, with a list such as the
/// above.
#define LIBCOMET_DRIVER_MEMBER(name, suffix, parameters) \
  int(*name) parameters = reinterpret_cast<int(*) parameters>(comet::cuda::find_in_driver(#name #suffix));

struct Driver {
  LIBCOMET_DRIVER_CALLS(LIBCOMET_DRIVER_MEMBER)

  /// Throws DriverError, with the driver's name for the status, unless it is `success`.
  void check(int status, const char* doing) const;
};

}  // namespace comet::cuda
