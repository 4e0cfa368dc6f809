// Shows the sampler the operands of cuDNN's backward calls.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "interposer/cuda/calls/operation.hpp"
#include "interposer/cuda/memory/blocks.hpp"
#include "policy/layer_noise.hpp"

namespace comet::tap {

/// For use inside a Pages::Scope, while the call's blocks are busy. It only reads, and waits for the device.
class Sampling {
 public:
  /// What a call may overwrite.
  struct BeforeCall {
    std::vector<Statistics> by_sample;   ///< Of the output gradient.
    std::vector<Statistics> by_channel;  ///< Of a batch norm's output gradient.
    std::vector<float> weight_gradient;  ///< Empty unless the call adds to it.
  };

  Sampling(const Core::Locked& core, Blocks& blocks)
      : runtime_(core.runtime()), sampler_(core.sampler()), blocks_(blocks) {}

  void begin_backward();
  void end_backward();
  /// There was no memory for a measurement, so this pass teaches nothing.
  void give_up() { has_given_up_ = true; }
  /// Whether this backward pass is looked at.
  [[nodiscard]] bool is_on() const { return pass_ != Pass::plain && !has_given_up_; }

  BeforeCall before(const Operation& operation);
  void after(const Operation& operation, Site site, const BeforeCall& earlier);

 private:
  /// Empty unless the call computes one. What the buffer held earlier is taken off.
  [[nodiscard]] std::vector<float> weight_gradient_of(const Operation& operation,
                                                      const BeforeCall& earlier) const;
  void add_weight_gradient(Site site, std::span<const float> gradient);
  void add_noise(const Operation& operation, Site site, const LayerSample& layer);
  /// Nothing if the operands do not tell enough.
  [[nodiscard]] std::optional<LayerSample> measure(const Operation& operation, const BeforeCall& earlier,
                                                   std::span<const float> weight_gradient);
  /// Adds a group for each channel, and the input's statistics.
  void measure_batch_norm(const Operation& operation, const BeforeCall& earlier,
                          std::span<const float> scale_gradient, LayerSample& layer);
  /// Null unless the method asks for samples of it.
  [[nodiscard]] const Record* probed(const Operand& operand) const;
  [[nodiscard]] Values values(const Operand& operand) const;
  [[nodiscard]] std::vector<float> download(Address address, const Tensor& tensor) const;

  Runtime& runtime_;
  Sampler& sampler_;
  Blocks& blocks_;
  Pass pass_ = Pass::plain;
  bool has_given_up_ = false;
  LayerNoise noise_;
};

}  // namespace comet::tap
