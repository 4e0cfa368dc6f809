// Launches the kernels of relu.cu, through the driver.
#pragma once

#include <cuda.h>

#include <cstddef>

namespace example {

/// For the current context. Both passes work in place.
class OwnRelu {
 public:
  explicit OwnRelu(CUstream stream);
  void forward(float* values, std::size_t count) const;
  void backward(const float* outputs, float* gradients, std::size_t count) const;

 private:
  void launch(CUfunction kernel, void** arguments, std::size_t count) const;

  CUstream stream_;
  CUfunction forward_ = nullptr, backward_ = nullptr;
};

}  // namespace example
