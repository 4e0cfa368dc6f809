// How a probe measures a compiled backward graph. Its code cannot be called twice, so the tap interprets the
// graph a step at a time, and runs each step again for each input that has an error.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "policy/compiled/steps.hpp"

namespace comet::compiled {

/// How the error in one of a step's inputs gets to its results, if there is one.
struct Carry {
  enum class Method : std::uint8_t {
    view,        ///< The step is run on the error, which stays the same error in the account.
    linear,      ///< The step is run on the error.
    difference,  ///< The step is run on the input plus the error, and the exact results are subtracted.
  };

  NodeNumber source;
  Method method;
  bool is_last;      ///< Whether no later step reads the error, so that its memory may be reused.
  NodeList reached;  ///< The results that depend on `source`.
};

/// One of the graph's results. `index` counts only those that are not None, as autograd's edges do.
struct Gradient {
  NodeNumber node;
  std::size_t index;
};

/// The gradient of a layer's weight, from which the variance between batches is estimated.
struct WeightGradient {
  Gradient gradient;  ///< The step's result, and the graph's result that is a copy of it.
  bool of_convolution;
};

/// The members are in the order in which they are carried out.
struct ProbeStep {
  Step step;
  bool unpacks;  ///< Whether it restores a stored tensor, in which an error starts.
  std::optional<WeightGradient> weight_gradient;
  std::vector<Carry> carries;
  std::vector<Gradient> gradients;  ///< Their errors go on to the eager graph.
  NodeList dropped;                 ///< The nodes whose values and errors no later step reads.
};

/// Whether a second run changes nothing that the real graph, or the script, can see. That rules out a graph
/// that communicates, writes, draws random numbers or calls the script's own operators.
bool can_run_twice(const TracedGraph& backward);

/// Empty unless it can be run twice. Its tensors then keep their cautious bounds.
std::vector<ProbeStep> plan_probe(const TracedGraph& backward);

}  // namespace comet::compiled
