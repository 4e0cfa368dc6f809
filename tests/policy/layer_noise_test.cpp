#include "policy/layer_noise.hpp"

#include <gtest/gtest.h>

namespace comet {
namespace {

constexpr PlaceId activation = 1;
constexpr double mean = 0.5, mean_square = 1, variance = mean_square - mean * mean;

LayerSample layer_with(double output_gradient, double input_gradient) {
  return {.input = {.count = 100, .non_zero = 100, .sum = 100 * mean, .sum_squares = 100 * mean_square},
          .output_gradient = {.sum_squares = output_gradient},
          .input_gradient = {.sum_squares = input_gradient}};
}

/// After a tanh whose output is lossy.
LayerNoise with_white_error() {
  LayerNoise noise;
  noise.activation(layer_with(1, 1), {activation, 0.1});
  return noise;
}

/// In the weights of a convolution whose output gradient has a sum of squares of 2.
double noise_of_convolution(LayerNoise& noise, double inputs) {
  return noise.convolution(layer_with(2, 1), inputs, 9, std::nullopt).at(activation);
}

/// That noise over what it is with no batch norm in between.
double share_after_batch_norm(double inputs, double batch_norm_result, int convolutions = 1) {
  LayerNoise plain = with_white_error();
  LayerNoise normalised = with_white_error();
  normalised.batch_norm(layer_with(1, batch_norm_result), 1, std::nullopt);
  while (--convolutions > 0) noise_of_convolution(normalised, inputs);
  return noise_of_convolution(normalised, inputs) / noise_of_convolution(plain, inputs);
}

TEST(LayerNoise, ABatchNormShieldsTheConvolutionWhoseOutputItRead) {
  EXPECT_DOUBLE_EQ(share_after_batch_norm(16, 2), 0.75 * variance / mean_square);
  EXPECT_DOUBLE_EQ(share_after_batch_norm(1, 2), 0.5 * variance / mean_square);
}

TEST(LayerNoise, ABatchNormShieldsNoOtherConvolution) {
  EXPECT_DOUBLE_EQ(share_after_batch_norm(16, 3), 1);  // Something between the two has changed the gradient.
  EXPECT_DOUBLE_EQ(share_after_batch_norm(16, 2, 2), 1);
}

}  // namespace
}  // namespace comet
