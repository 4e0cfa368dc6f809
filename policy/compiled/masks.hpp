// Which comparisons move from a compiled backward graph to the forward one.
//
// The partitioner may save a convolution's output and derive ReLU's mask from it again in backward. Any error
// in that output would flip some of the mask. A saved mask costs a bit a value, and frees the output to be
// lossy.
#pragma once

#include <vector>

#include "policy/compiled/traced_graph.hpp"

namespace comet::compiled {

struct MovedMask {
  NodeList recipe;  ///< The backward graph's nodes that compute it from saved tensors. The last is the mask.
  NodeNumber before;  ///< The first node of the forward graph before which all of those tensors exist.
};

struct MaskPlan {
  std::vector<MovedMask> masks;
  /// The backward graph's nodes that nothing reads once the masks are saved, each after its users. A
  /// placeholder among them need no longer be saved.
  NodeList unread;
};

MaskPlan plan_masks(const GraphPair& graphs);

}  // namespace comet::compiled
