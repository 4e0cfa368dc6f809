// A ReLU of the program's own, as real programs have for their activations.
#include <cstddef>

extern "C" __global__ void rectify(float* values, std::size_t count) {
  const std::size_t index = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (index < count && values[index] < 0) values[index] = 0;
}

extern "C" __global__ void rectify_backward(const float* outputs, float* gradients, std::size_t count) {
  const std::size_t index = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (index < count && outputs[index] <= 0) gradients[index] = 0;
}
