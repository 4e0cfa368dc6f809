// What a script has asked of autograd's engine.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "interposer/torch/pytorch/internals.hpp"

namespace comet::pytorch {

struct PassRequest {
  /// From the arguments of the engine's `run_backward`. Absent if the engine is sure to refuse them.
  static std::optional<PassRequest> from(const Object& arguments, const Object& keywords);

  /// Whether one of `wanted` is a model's weight.
  [[nodiscard]] bool names_parameter() const;

  /// An output, like each of `wanted`, is a tensor or an edge of the graph. These three run side by side.
  std::vector<Object> outputs, roots, gradients;
  std::vector<Object> wanted;  ///< Empty if all leaves are to get their gradients.
  bool keeps_graph = false, creates_graph = false;
};

/// Of a tensor or an edge: the node that takes its gradient. None for a tensor that is a leaf.
Object node_of(const Object& output);
/// Of a tensor or an edge: the leaf that it stands for, or None.
Object leaf_of(const Object& output);

}  // namespace comet::pytorch
