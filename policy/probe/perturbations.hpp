// Which of a node's saved tensors a sample perturbs, and how it finds what that does to the node's results.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "policy/graph/graph.hpp"
#include "policy/place.hpp"

namespace comet {

/// A tensor that a visited node saved.
struct VisitedField {
  std::string_view name;
  Role role = Role::opaque;
  bool is_weight = false;  ///< Whether it is a parameter, or a copy of one.
  /// The record of its storage, if the method wants that perturbed. A tensor that is computed again has that
  /// of a source, and is listed once for each.
  std::optional<std::uint64_t> probed_record;
};

/// A node that may be run again, just after its real run.
struct VisitedNode {
  const Node* node = nullptr;
  std::span<const VisitedField> fields;
  /// Whether it was given a gradient, and whether it gave its weight one, of a kind that can be measured.
  bool has_gradient = false, has_weight_gradient = false;
};

bool is_convolution(const Node& node);

/// The field that is the input of a convolution or a fully connected layer whose weight has a gradient.
std::optional<std::size_t> layer_input(const VisitedNode& visited);

/// What perturbing one storage does to a node's results.
struct Perturbation {
  enum class Way : std::uint8_t {
    /// The weight's gradient is linear in a layer's input, so its error is the weight gradient of the input's
    /// error. That is half the cost of running the node.
    weight_gradient,
    /// The error of one factor, times the gradient, is that of the other factor's gradient. That takes a
    /// third
    /// of the memory of running the node.
    product,
    /// The node is run again on the perturbed values, and its real results are subtracted.
    rerun,
  };

  Way way = Way::rerun;
  std::vector<std::size_t> fields;  ///< The views of that storage whose values the node reads.
  std::size_t input = 0;            ///< Whose gradient has the error. A rerun may change all.

  bool operator==(const Perturbation&) const = default;
};

/// One for each probed storage, in the order of the fields.
std::vector<Perturbation> perturbations_of(const VisitedNode& visited);

/// Where a convolution saves its weight, and a normalisation its scale.
inline constexpr std::string_view weight_field = "weight";

/// Where a normalisation keeps what the methods that sample layers need. An empty name is not saved.
struct NormalisationFields {
  std::string_view mean, inverse_deviation;
  /// Batch norm uses these, and leaves the two above empty, if it is not training.
  std::string_view running_mean = "running_mean", running_variance = "running_var";
};

NormalisationFields normalisation_fields(const Operator& op);

}  // namespace comet
