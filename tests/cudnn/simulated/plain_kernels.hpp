// Lets a program's own CUDA kernels compile as C++, and run on the simulated device.
//
// Their threads run one after the other, so they cannot meet. A touch of memory that has no pages faults, and
// each buffer that a kernel is given counts as written, for the check of the streams' order.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <string>
#include <tuple>
#include <type_traits>

#include "tests/cuda/simulator/blocks.hpp"

// NOLINTBEGIN(readability-identifier-naming,bugprone-reserved-identifier): CUDA's own names.
inline uint3 threadIdx, blockIdx;
inline dim3 blockDim, gridDim;

inline void __syncthreads() { comet::simulator::breach("a plain kernel's threads cannot meet"); }
inline float atomicAdd(float* sum, float term) { return (*sum += term) - term; }
inline int min(int one, int other) { return std::min(one, other); }
// NOLINTEND(readability-identifier-naming,bugprone-reserved-identifier)

namespace comet::simulated {

/// On the default stream, as `<<<grid, block>>>` does.
[[gnu::visibility("default")]] void launch_plain(const char* name, dim3 grid, dim3 block, void** arguments);

template <auto Function>
class PlainKernel;

template <class... Parameters, void (*Function)(Parameters...)>
class PlainKernel<Function> {
 public:
  /// Any module then has it. Returns true.
  static bool add(const std::string& name) {
    return simulator::add_kernel(name.c_str(), {run, {sizeof(Parameters)...}, true});
  }

  /// The driver knows a C++ kernel by a mangled name.
  static auto launcher(const char* name, dim3 grid, dim3 block) {
    static const std::string mangled = "_Z" + std::to_string(std::strlen(name)) + name + "v";
    [[maybe_unused]] static const bool is_added = add(mangled);
    return [=](Parameters... arguments) {
      launch_plain(mangled.c_str(), grid, block,
                   std::array<void*, sizeof...(Parameters)>{&arguments...}.data());
    };
  }

 private:
  template <class T>
  static T take(const std::byte*& packed) {
    T value;
    std::memcpy(&value, packed, sizeof(T));
    packed += sizeof(T);
    if constexpr (std::is_pointer_v<T>) {
      if (value != nullptr) simulator::check_global(value, 1, 1, simulator::Access::write);
    }
    return value;
  }

  static void run(const void* given) {
    const auto* packed = static_cast<const std::byte*>(given);
    const std::tuple<Parameters...> arguments{take<Parameters>(packed)...};
    gridDim = simulator::launched_blocks;
    blockDim = simulator::launched_threads;
    for (blockIdx = {}; blockIdx.x < gridDim.x; ++blockIdx.x) {
      for (threadIdx = {}; threadIdx.x < blockDim.x; ++threadIdx.x) std::apply(Function, arguments);
    }
  }
};

}  // namespace comet::simulated

/// In place of `kernel<<<grid, block>>>`.
#define SIMULATED_LAUNCH(kernel, ...) comet::simulated::PlainKernel<kernel>::launcher(#kernel, __VA_ARGS__)
