// What a hooked call is about to do to device memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "interposer/cuda/calls/call.hpp"
#include "policy/place.hpp"
#include "runtime/cuda/driver.hpp"

namespace comet::tap {

using cuda::Address;

/// As cuDNN describes it.
struct Tensor {
  DType type = DType::bits8;
  std::vector<std::int64_t> shape, strides;
  std::size_t size = 0;  ///< 0 unless its values are floats with no gaps between them.

  Tensor() = default;
  Tensor(int cudnn_type, std::span<const std::int64_t> extents, std::span<const std::int64_t> steps);
  /// Of one sample and channel.
  [[nodiscard]] std::uint64_t positions() const;
  /// Such as "8x3x28x28".
  [[nodiscard]] std::string shape_text() const;
  [[nodiscard]] const char* type_name() const;
};

enum class Access : std::uint8_t {
  query,      ///< It must be mapped, but its values are not used.
  read,       ///< Its values stay as they are.
  overwrite,  ///< `extent` bytes are written, and none is read.
  unknown,    ///< Anything may be read and written.
  pin,        ///< Its address is kept where later uses cannot be seen.
};

struct Operand {
  Address address = 0;
  Access access = Access::unknown;
  char letter = 'w';  ///< As in the hook's signature.
  std::size_t extent = 0;
  Role role = Role::opaque;
  Tensor tensor;
  bool accumulates = false;  ///< A weight gradient is added to what the buffer holds.
};

struct Operation {
  const char* name = "";  ///< As rules and the report know it.
  Kind kind = Kind::touch;
  CUstream_st* stream = nullptr;
  /// Any word that might be an address is one.
  std::vector<Operand> operands;

  [[nodiscard]] const Operand* find(char letter) const;
  [[nodiscard]] bool is_layer() const { return kind == Kind::forward || kind == Kind::backward; }
};

/// One line, for the log.
std::string to_text(const Operation& operation);

/// The stream that a driver call names or implies.
CUstream_st* stream_of(const Call& call);
/// A function of the library that the call goes to. Throws if it has none.
void* function_beside(const Call& call, const char* symbol);
/// The stream of the cuDNN or cuBLAS handle that is the call's first argument.
CUstream_st* stream_of_handle(const Call& call);

/// Of a launch: the kernel's name, which is empty if the driver does not tell it.
const char* kernel_of(const Call& call);

/// Of a launch, or of a call that its signature describes. Throws if the operands cannot be told.
Operation describe(const Call& call);

}  // namespace comet::tap
