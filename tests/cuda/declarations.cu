// Compiles only if runtime/cuda/driver.hpp agrees with cuda.h, which the simulator cannot show.
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "tests/cuda/simulator/simulator.hpp"

// Before cuda.h, which makes each name a macro for its symbol.
#define OUR_DECLARATION(name, suffix, parameters) \
  using Our_##name = int parameters;              \
  constexpr std::string_view our_symbol_##name = #name #suffix;
LIBCOMET_DRIVER_CALLS(OUR_DECLARATION)
LIBCOMET_FRAMEWORK_CALLS(OUR_DECLARATION)

#include <cuda.h>

/// Enumerations stand as int.
template <class T>
struct Plain {
  using Type = std::conditional_t<std::is_enum_v<T> && sizeof(T) == sizeof(int), int, T>;
};
template <class T>
requires std::is_enum_v<T>
struct Plain<T*> {
  using Type = typename Plain<T>::Type*;
};
template <class... Parameters>
struct Plain<CUresult(Parameters...)> {
  using Type = int(typename Plain<Parameters>::Type...);
};

#define TEXT_OF(symbol) #symbol
#define SAME_DECLARATION(name, suffix, parameters)                        \
  static_assert(std::is_same_v<Our_##name, Plain<decltype(name)>::Type>); \
  static_assert(our_symbol_##name == TEXT_OF(name));
LIBCOMET_DRIVER_CALLS(SAME_DECLARATION)
LIBCOMET_FRAMEWORK_CALLS(SAME_DECLARATION)

using namespace comet::cuda;
static_assert(comet::cuda::out_of_memory == CUDA_ERROR_OUT_OF_MEMORY);
static_assert(success == CUDA_SUCCESS && not_ready == CUDA_ERROR_NOT_READY);
static_assert(implicit_capture == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT && CU_STREAM_CAPTURE_STATUS_NONE == 0);
static_assert(relaxed_capture == CU_STREAM_CAPTURE_MODE_RELAXED);
static_assert(pointer_device == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
static_assert(event_without_timing == CU_EVENT_DISABLE_TIMING);
static_assert(non_blocking_stream == CU_STREAM_NON_BLOCKING);
static_assert(mapped_for_devices == CU_MEMHOSTALLOC_DEVICEMAP);
