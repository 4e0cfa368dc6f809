// What a node does with each tensor that it saved: its operator's usual role, and the exceptions.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "policy/graph/graph.hpp"
#include "policy/place.hpp"

namespace comet {

/// A tensor that a node saved.
struct SavedField {
  std::string_view name;
  std::span<const std::int64_t> shape, strides;
  bool is_weight = false;    ///< Whether `is_made_of_weights` holds of it.
  bool is_constant = false;  ///< Whether it needs no gradient, and so has no past in the graph.

  [[nodiscard]] std::int64_t values() const;
};

/// `field` is among `all`, which are the node's. The caller fills in the place.
Reader reader_of(const Graph& graph, const Node& node, const SavedField& field,
                 std::span<const SavedField> all);

/// The test that a ReLU makes.
inline constexpr Interval above_zero{};

/// Whether an error in the tensor reaches the gradient of its node's input, and not only that of a weight.
bool shapes_input_gradient(Role role);

/// How much error the input of a checkpointed region may have, if the region holds this node: `checkpoint`,
/// `checkpoint_kinked` or `delicate`.
///
/// That error changes the forward values that are computed again. Where those choose which operators run, as
/// in a mixture of experts, even the smallest could end in another graph.
Role checkpoint_role_for(const Graph& graph, const Node& node);
Role stricter_checkpoint_role(Role first, Role second);

}  // namespace comet
