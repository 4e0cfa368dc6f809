#include "examples/cudnn/network.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace example {
namespace {

constexpr double epsilon = 1e-5;
constexpr auto spatial = CUDNN_BATCHNORM_SPATIAL;

}  // namespace

Network::Network(const Options& options) : options_(options), batch_(options.batch) {
  check(cudaStreamCreate(&stream_));
  check(cudnnSetStream(cudnn_.get(), stream_));
  check(cudnnSetActivationDescriptor(activation_.get(), options.activation, CUDNN_PROPAGATE_NAN, 0));
  check(cudnnSetPooling2dDescriptor(pooling_.get(), CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING,
                                    CUDNN_PROPAGATE_NAN, side, side, 0, 0, side, side));
  if (options.own_relu) own_relu_.emplace(stream_);
  const int channels = options.channels;
  const Shape each_channel{1, channels, 1, 1};
  for (int index = 0; index < options.layers; ++index) {
    const int inputs = index == 0 ? 1 : channels;
    layers_.push_back(
        {parameter({channels, inputs, 3, 3}, 0, std::sqrt(2.0F / static_cast<float>(9 * inputs))),
         parameter(each_channel, 1, 0), parameter(each_channel, 0, 0), allocate(each_channel.count()),
         allocate(each_channel.count())});
  }
  classifier_ = parameter({classes, channels, 1, 1}, 0, std::sqrt(1.0F / static_cast<float>(channels)));
  for (Floats* buffer : {&pooled_, &pooled_gradient_}) need(*buffer, flat(channels));
  for (Floats* buffer : {&logits_, &logit_gradient_}) need(*buffer, flat(classes));
  need(images_, maps(1));
  if (options.backend) return;
  for (Floats* buffer : {&output_gradient_, &convolved_gradient_}) need(*buffer, maps(channels));
  for (Layer& layer : layers_) {
    need(layer.convolved, maps(channels));
    need(layer.output, maps(channels));
  }
}

Network::Parameter Network::parameter(Shape shape, float mean, float deviation) {
  std::vector<float> values(shape.count());
  for (float& value : values) {
    random_ = random_ * 1664525 + 1013904223;
    value = mean + deviation * std::sqrt(3.0F) * (static_cast<float>(random_) * 0x1p-31F - 1);
  }
  Parameter made{shape, allocate(shape.count()), allocate(shape.count())};
  upload(values, made.values.get());
  return made;
}

void Network::upload(std::span<const float> values, float* target) const {
  check(cudaMemcpyAsync(target, values.data(), values.size_bytes(), cudaMemcpyHostToDevice, stream_));
}

std::vector<float> Network::download(const float* values, std::size_t count) const {
  std::vector<float> copy(count);
  check(cudaMemcpyAsync(copy.data(), values, count * sizeof(float), cudaMemcpyDeviceToHost, stream_));
  check(cudaStreamSynchronize(stream_));
  return copy;
}

float* Network::need(Floats& buffer, Shape shape) const {
  if (!buffer) buffer = allocate(shape.count());
  return buffer.get();
}

void Network::done_with(Floats& buffer) const {
  if (options_.backend) buffer.reset();
}

Convolution& Network::convolution(Shape input, Shape filter) {
  auto& made = convolutions_[{input.n, input.c, input.h, filter.n}];
  if (!made)
    made = (options_.backend ? backend_convolution : legacy_convolution)(cudnn_.get(), input, filter);
  return *made;
}

void Network::activate(float* values) {
  const Shape shape = maps(options_.channels);
  if (own_relu_) return own_relu_->forward(values, shape.count());
  const auto tensor = shape.descriptor();
  check(cudnnActivationForward(cudnn_.get(), activation_.get(), &one, tensor.get(), values, &zero,
                               tensor.get(), values));
}

void Network::activate_backward(const float* outputs, float* gradients) {
  const Shape shape = maps(options_.channels);
  if (own_relu_) return own_relu_->backward(outputs, gradients, shape.count());
  const auto tensor = shape.descriptor();
  check(cudnnActivationBackward(cudnn_.get(), activation_.get(), &one, tensor.get(), outputs, tensor.get(),
                                gradients, tensor.get(), outputs, &zero, tensor.get(), gradients));
}

void Network::forward(std::span<const float> images) {
  batch_ = static_cast<int>(images.size() / (std::size_t{side} * side));
  if (batch_ < 1 || batch_ > options_.batch) throw std::invalid_argument("the batch is empty or too large");
  for (Layer& layer : layers_) {
    done_with(layer.convolved);
    done_with(layer.output);
  }
  upload(images, images_.get());
  const Shape shape = maps(options_.channels);
  const auto tensor = shape.descriptor();
  float* x = images_.get();
  for (Layer& layer : layers_) {
    convolution(maps(layer.filter.shape.c), layer.filter.shape)
        .forward(x, layer.filter.values.get(), need(layer.convolved, shape));
    x = need(layer.output, shape);
    check(cudnnBatchNormalizationForwardTraining(
        cudnn_.get(), spatial, &one, &zero, tensor.get(), layer.convolved.get(), tensor.get(), x,
        layer.scale.shape.descriptor().get(), layer.scale.values.get(), layer.shift.values.get(), 0, nullptr,
        nullptr, epsilon, layer.mean.get(), layer.inverse_deviation.get()));
    activate(x);
  }
  check(cudnnPoolingForward(cudnn_.get(), pooling_.get(), &one, tensor.get(), x, &zero,
                            flat(shape.c).descriptor().get(), pooled_.get()));
  convolution(flat(shape.c), classifier_.shape)
      .forward(pooled_.get(), classifier_.values.get(), logits_.get());
}

double Network::loss(std::span<const std::uint8_t> labels) {
  std::vector<float> logits = download(logits_.get(), flat(classes).count());
  double total = 0;
  for (std::size_t sample = 0; sample < labels.size(); ++sample) {
    const std::span row = std::span(logits).subspan(sample * classes, classes);
    const float largest = *std::max_element(row.begin(), row.end());
    float sum = 0;
    for (float& value : row) sum += value = std::exp(value - largest);
    total -= std::log(row[labels[sample]] / sum);
    row[labels[sample]] -= sum;
    for (float& value : row) value /= sum * static_cast<float>(batch_);
  }
  upload(logits, logit_gradient_.get());
  return total / batch_;
}

void Network::update(const Parameter& parameter) {
  const float step = -options_.rate;
  const auto tensor = parameter.shape.descriptor();
  check(cudnnAddTensor(cudnn_.get(), &step, tensor.get(), parameter.gradient.get(), &one, tensor.get(),
                       parameter.values.get()));
}

void Network::backward() {
  const Shape shape = maps(options_.channels);
  const auto tensor = shape.descriptor();
  const auto pooled = flat(shape.c).descriptor();
  Convolution& classify = convolution(flat(shape.c), classifier_.shape);
  classify.backward_filter(pooled_.get(), classifier_.gradient.get(), logit_gradient_.get());
  classify.backward_data(pooled_gradient_.get(), classifier_.values.get(), logit_gradient_.get());
  update(classifier_);
  float* dy = need(output_gradient_, shape);
  float* dx = need(convolved_gradient_, shape);
  check(cudnnPoolingBackward(cudnn_.get(), pooling_.get(), &one, pooled.get(), pooled_.get(), pooled.get(),
                             pooled_gradient_.get(), tensor.get(), layers_.back().output.get(), &zero,
                             tensor.get(), dy));
  for (std::size_t index = layers_.size(); index-- > 0;) {
    Layer& layer = layers_[index];
    activate_backward(layer.output.get(), dy);
    done_with(layer.output);
    check(cudnnBatchNormalizationBackward(cudnn_.get(), spatial, &one, &zero, &one, &zero, tensor.get(),
                                          layer.convolved.get(), tensor.get(), dy, tensor.get(), dx,
                                          layer.scale.shape.descriptor().get(), layer.scale.values.get(),
                                          layer.scale.gradient.get(), layer.shift.gradient.get(), epsilon,
                                          layer.mean.get(), layer.inverse_deviation.get()));
    done_with(layer.convolved);
    Convolution& convolve = convolution(maps(layer.filter.shape.c), layer.filter.shape);
    convolve.backward_filter((index > 0 ? layers_[index - 1].output : images_).get(),
                             layer.filter.gradient.get(), dx);
    if (index > 0) convolve.backward_data(dy, layer.filter.values.get(), dx);
    for (const Parameter* parameter : {&layer.filter, &layer.scale, &layer.shift}) update(*parameter);
  }
  done_with(output_gradient_);
  done_with(convolved_gradient_);
}

std::vector<float> Network::gather(Floats Parameter::*part) const {
  std::vector<float> all;
  const auto add = [&](const Parameter& parameter) {
    const std::vector<float> values = download((parameter.*part).get(), parameter.shape.count());
    all.insert(all.end(), values.begin(), values.end());
  };
  for (const Layer& layer : layers_) {
    for (const Parameter* parameter : {&layer.filter, &layer.scale, &layer.shift}) add(*parameter);
  }
  add(classifier_);
  return all;
}

std::uint64_t Network::digest() const {
  std::uint64_t hash = 0xCBF29CE484222325;
  for (const float value : weights()) hash = (hash ^ std::bit_cast<std::uint32_t>(value)) * 0x100000001B3;
  return hash;
}

}  // namespace example
