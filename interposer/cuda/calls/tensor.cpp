#include "interposer/cuda/calls/tensor.hpp"

#include <algorithm>
#include <utility>

#include "interposer/cuda/nvidia/constants.hpp"

namespace comet::tap {

using namespace nvidia;

Tensor::Tensor(int cudnn_type, std::span<const std::int64_t> extents, std::span<const std::int64_t> steps)
    : type(cudnn_type == cudnn_float      ? DType::float32
           : cudnn_type == cudnn_half     ? DType::float16
           : cudnn_type == cudnn_bfloat16 ? DType::bfloat16
                                          : DType::bits8),
      shape(extents.begin(), extents.end()),
      strides(steps.begin(), steps.end()) {
  if (!is_float(type) || shape.size() < 2 || shape.size() != strides.size()) return;
  std::vector<std::pair<std::int64_t, std::int64_t>> axes;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1) axes.emplace_back(strides[axis], shape[axis]);
  }
  std::sort(axes.begin(), axes.end());
  std::int64_t count = 1;
  for (const auto& [stride, extent] : axes) {
    if (stride != count || extent < 1) return;
    count *= extent;
  }
  size = static_cast<std::size_t>(count) * size_of(type);
}

std::uint64_t Tensor::positions() const {
  return size == 0 ? 1 : size / size_of(type) / static_cast<std::uint64_t>(shape[0] * shape[1]);
}

std::string Tensor::shape_text() const {
  std::string text;
  for (const std::int64_t extent : shape) text += (text.empty() ? "" : "x") + std::to_string(extent);
  return text;
}

const char* Tensor::type_name() const {
  return type == DType::float32 ? "float32" : type == DType::float16 ? "float16" : "bfloat16";
}

}  // namespace comet::tap
