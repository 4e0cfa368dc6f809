// Keeps a sample from setting the step's peak of memory, by doing its widest work in parts or in fewer
// digits.
#pragma once

#include <cstddef>
#include <cstdint>

#include "policy/graph/graph.hpp"

namespace comet {

/// A gradient, or the error in one.
struct GradientSize {
  std::uint64_t values = 0;
  bool is_float32 = false;
  bool is_queued = false;  ///< Whether it is on a device that works behind the host, as a GPU does.
};

/// In how many parts, by output feature, a sample computes a layer's weight gradient of this many values.
std::size_t weight_gradient_parts(const Graph& graph, const Node& layer, std::uint64_t values);

/// Follows the errors that one sample carries towards the parameters.
class ErrorSizes {
 public:
  void note(const GradientSize& error);
  /// The widest layers set the peak. A node with a gradient of this size holds as few tensors at a time as it
  /// can.
  [[nodiscard]] bool is_among_widest(std::uint64_t values) const;
  /// While one of those is at work. An error needs few digits.
  [[nodiscard]] bool should_wait_as_bytes(const GradientSize& error) const;
  /// In how many parts, by sample, an error is carried through `node`. It takes several for a convolution
  /// whose input is wide, and larger than its output. That work waits until the node has run, and gives
  /// bfloat16.
  [[nodiscard]] std::size_t parts_to_carry(const Node& node, const GradientSize& output_gradient,
                                           std::uint64_t input_values) const;

 private:
  std::uint64_t largest_ = 0;
};

}  // namespace comet
