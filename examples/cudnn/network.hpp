// Layers of convolution, batch norm and ReLU, then average pooling and a linear classifier, trained by SGD.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "examples/cudnn/convolution.hpp"
#include "examples/cudnn/own_relu.hpp"

namespace example {

inline constexpr int side = 28;
inline constexpr int classes = 10;

struct Options {
  /// Convolve by the backend API, and allocate each buffer only for as long as it is needed. Otherwise the
  /// legacy API is used, and every buffer is allocated once.
  bool backend = false;
  int batch = 128;  ///< The largest.
  int layers = 16;
  int channels = 64;
  float rate = 0.1F;
  cudnnActivationMode_t activation = CUDNN_ACTIVATION_RELU;
  bool own_relu = false;  ///< In place of cuDNN's activation.
};

class Network {
 public:
  explicit Network(const Options& options);

  /// Queues a forward pass over `side` by `side` images.
  void forward(std::span<const float> images);
  /// The mean cross-entropy of the last forward pass.
  double loss(std::span<const std::uint8_t> labels);
  /// After `loss`: queues the backward pass and the update.
  void backward();
  /// Each layer's filter, scale and shift, then the classifier.
  [[nodiscard]] std::vector<float> weights() const { return gather(&Parameter::values); }
  /// Of the last backward pass, in the same order.
  [[nodiscard]] std::vector<float> gradients() const { return gather(&Parameter::gradient); }
  /// A hash of every weight.
  [[nodiscard]] std::uint64_t digest() const;

  [[nodiscard]] cudaStream_t stream() const { return stream_; }
  /// A layer's output, between `forward` and `backward`.
  [[nodiscard]] const Floats& activation(int layer) const { return layers_.at(layer).output; }
  [[nodiscard]] std::vector<float> download(const float* values, std::size_t count) const;

 private:
  struct Parameter {
    Shape shape;
    Floats values, gradient;
  };
  struct Layer {
    Parameter filter, scale, shift;
    Floats mean, inverse_deviation, convolved, output;
  };

  Parameter parameter(Shape shape, float mean, float deviation);
  [[nodiscard]] std::vector<float> gather(Floats Parameter::*part) const;
  void upload(std::span<const float> values, float* target) const;
  /// Allocates the buffer if it has no memory.
  float* need(Floats& buffer, Shape shape) const;
  void done_with(Floats& buffer) const;
  Convolution& convolution(Shape input, Shape filter);
  /// Both work in place.
  void activate(float* values);
  void activate_backward(const float* outputs, float* gradients);
  void update(const Parameter& parameter);
  [[nodiscard]] Shape maps(int channels) const { return {batch_, channels, side, side}; }
  [[nodiscard]] Shape flat(int channels) const { return {batch_, channels, 1, 1}; }

  Options options_;
  int batch_;
  std::uint32_t random_ = 1;
  cudaStream_t stream_ = nullptr;
  std::shared_ptr<cudnnContext> cudnn_ = create(cudnnCreate, cudnnDestroy);
  std::shared_ptr<cudnnActivationStruct> activation_ =
      create(cudnnCreateActivationDescriptor, cudnnDestroyActivationDescriptor);
  std::optional<OwnRelu> own_relu_;
  std::shared_ptr<cudnnPoolingStruct> pooling_ =
      create(cudnnCreatePoolingDescriptor, cudnnDestroyPoolingDescriptor);
  std::map<std::array<int, 4>, std::unique_ptr<Convolution>> convolutions_;
  std::vector<Layer> layers_;
  Parameter classifier_;
  Floats images_, pooled_, logits_, pooled_gradient_, logit_gradient_;
  Floats output_gradient_, convolved_gradient_;  ///< All layers share them.
};

}  // namespace example
