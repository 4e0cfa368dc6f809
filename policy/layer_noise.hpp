// The noise that lossy activations add to gradients, in closed form, for a tap that cannot run a layer twice.
#pragma once

#include <map>
#include <optional>

#include "policy/noise_flow.hpp"
#include "policy/sample.hpp"

namespace comet {

/// Follows one backward pass, layer by layer. What a layer's lossy input does to its own gradients follows
/// from the codec's uniform, independent error. The error in its input gradient is taken to reach every later
/// layer at the same relative size.
class LayerNoise {
 public:
  using Mix = NoiseFlow::Mix;

  /// A layer's input under a relative bound.
  struct Lossy {
    PlaceId place = nowhere;
    double bound = 0;
    bool is_decoded = false;  ///< Whether the statistics are of values that have this error already.
  };

  /// The first two return the squared error in the weights' gradient, by the place that causes it.
  /// Each output channel has `area` weights for each of `inputs` channels.
  Mix convolution(const LayerSample& layer, double inputs, double area, const std::optional<Lossy>& input);
  /// `inner` consecutive values share a channel.
  Mix batch_norm(const LayerSample& layer, double inner, const std::optional<Lossy>& input);
  /// Sigmoid or tanh, whose slope is worked out from its output: that is `layer.input`.
  void activation(const LayerSample& layer, const Lossy& output);

 private:
  /// Squared errors, over the gradient's own sum of squares.
  struct Carried {
    double white = 0;  ///< Independent between values, so most of it cancels in a sum over positions.
    double centred =
        0;  ///< The same, once a batch norm has taken out its mean and its part along that norm's input.
    double aligned = 0;   ///< In proportion to the next convolution's output, so none of it cancels there.
    double coherent = 0;  ///< The same, once past that convolution: it adds up as the gradient itself does.
  };

  std::map<PlaceId, Carried> carried_;
  std::optional<double>
      batch_norm_result_;  ///< The sum of squares of the latest batch norm's input gradient.
};

}  // namespace comet
