// How a tensor lies in its storage, and in what type.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "codec/spec.hpp"
#include "interposer/torch/pytorch/internals.hpp"

namespace comet::pytorch {

/// One of PyTorch's types. There is one object for each, and it is never destroyed.
struct ValueType {
  Object dtype;
  DType type;  ///< Any but the floats that the codec knows is only so many bits.
  std::string name;
  std::size_t size;  ///< In bytes.

  static const ValueType& of(const Object& tensor);
};

/// All that it takes to make a tensor again over another storage.
struct Layout {
  Layout() = default;
  explicit Layout(const Object& tensor);

  [[nodiscard]] Object view_of(const Object& storage, const Object& device) const;
  /// Whether a new tensor of this shape and these strides is just such a view, of a storage of so many bytes.
  [[nodiscard]] bool fills(std::size_t bytes) const;
  /// Whether its strides are just those of a new tensor of its shape.
  [[nodiscard]] bool is_row_major() const;

  const ValueType* type = nullptr;
  std::vector<std::int64_t> shape, strides;
  std::int64_t offset = 0;
  bool is_conjugate = false, is_negative = false;
  bool is_complete = false;  ///< Otherwise only the type has been read.
};

/// A new tensor with no values.
Object empty_tensor(const Object& dtype, const Object& device);

}  // namespace comet::pytorch
