#include "examples/cudnn/own_relu.hpp"

#include <array>
#include <stdexcept>
#include <string>

namespace example {
namespace {

#include "relu.inc"

constexpr unsigned threads = 256;

void check(CUresult status) {
  if (status != CUDA_SUCCESS)
    throw std::runtime_error("the CUDA driver failed with " + std::to_string(status));
}

}  // namespace

OwnRelu::OwnRelu(CUstream stream) : stream_(stream) {
  CUmodule module = nullptr;
  check(cuModuleLoadData(&module, relu_ptx));
  check(cuModuleGetFunction(&forward_, module, "rectify"));
  check(cuModuleGetFunction(&backward_, module, "rectify_backward"));
}

void OwnRelu::launch(CUfunction kernel, void** arguments, std::size_t count) const {
  const auto blocks = static_cast<unsigned>((count + threads - 1) / threads);
  check(cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, stream_, arguments, nullptr));
}

void OwnRelu::forward(float* values, std::size_t count) const {
  launch(forward_, std::array<void*, 2>{&values, &count}.data(), count);
}

void OwnRelu::backward(const float* outputs, float* gradients, std::size_t count) const {
  launch(backward_, std::array<void*, 3>{&outputs, &gradients, &count}.data(), count);
}

}  // namespace example
