// A tensor, as cuDNN describes it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "codec/spec.hpp"

namespace comet::tap {

struct Tensor {
  DType type = DType::bits8;
  std::vector<std::int64_t> shape, strides;
  std::size_t size = 0;  ///< In bytes; 0 unless its values are floats with no gaps between them.

  Tensor() = default;
  Tensor(int cudnn_type, std::span<const std::int64_t> extents, std::span<const std::int64_t> steps);
  /// The values of one sample and channel.
  [[nodiscard]] std::uint64_t positions() const;
  /// Such as "8x3x28x28".
  [[nodiscard]] std::string shape_text() const;
  [[nodiscard]] const char* type_name() const;
};

}  // namespace comet::tap
