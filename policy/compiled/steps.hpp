// Divides a compiled backward graph into the steps that a probe runs.
//
// Inductor fuses a run of elementwise operators and sums into one kernel. Run one by one, each would leave a
// whole tensor and a whole error. So a probe takes such a run as one step, and computes it a slice at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "policy/compiled/traced_graph.hpp"

namespace comet::compiled {

struct Call {
  NodeNumber node;
  /// Whether to call `reshape` in its place: Inductor may have chosen other strides than were traced.
  bool as_reshape;
  NodeList dropped;  ///< The step's own intermediates that no later call reads.
};

/// A dimension along which a step can be sliced.
struct Axis {
  std::size_t dimension;
  /// Where it lies in each of the step's results. Absent if that result is a sum over it.
  std::vector<std::optional<std::size_t>> in_results;
};

/// A fused run; or one node, with those that take its results apart.
struct Step {
  std::vector<Call> calls;
  NodeList inputs;         ///< What it reads of placeholders and of earlier steps.
  NodeList results;        ///< Its nodes that are read outside it.
  std::vector<Axis> axes;  ///< The outermost in memory first.
};

std::vector<Step> divide_into_steps(const TracedGraph& graph);

struct Slices {
  std::size_t dimension;
  std::vector<std::int64_t> bounds;  ///< Where each slice starts, and then where the last ends.
};

/// For a step whose inputs broadcast to `shape` in this call. Absent if it is to be computed whole.
std::optional<Slices> choose_slices(std::span<const std::int64_t> shape,
                                    std::span<const std::size_t> dimensions);

}  // namespace comet::compiled
