// Backward passes that are asked for only some gradients, and so run only part of their graph.
//
// A zero-bubble pipeline splits each backward pass. The *input pass* gives the gradient of a stage's input,
// and keeps the graph. Later, one *weight pass* for each layer starts from the gradient that reached that
// layer.
#pragma once

#include <deque>
#include <set>
#include <span>

#include "policy/graph/graph.hpp"

namespace comet {

/// Those of `nodes`, which are oldest first, that lead to a node or a leaf whose gradient is `wanted`.
std::set<NodeNumber> nodes_that_run(const Graph& graph, std::span<const NodeNumber> nodes,
                                    const std::set<NodeNumber>& wanted);

/// Whether a pass that runs `running` of the `held` nodes with probed tensors can tell what bounds they bear.
/// One that runs few and keeps the graph, such as a look at the last layer's gradient, has a fuller one to
/// come.
bool is_representative(std::size_t running, std::size_t held, bool keeps_graph);

/// Tells the weight passes of a split backward pass from new steps.
class SplitPasses {
 public:
  void note_input_pass(const Graph& graph, std::span<const NodeNumber> roots);
  /// Whether all these nodes were run by a recent input pass.
  [[nodiscard]] bool were_run(std::span<const NodeNumber> roots) const;

 private:
  struct Range {
    NodeNumber oldest = 0, newest = 0;
  };

  std::deque<Range> ranges_;
};

}  // namespace comet
