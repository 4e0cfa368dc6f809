// Runs a backward node again, out of the engine's sight: no hook fires, and nothing is accumulated or freed.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "interposer/torch/hooks/saved.hpp"
#include "interposer/torch/sampling/pass_graph.hpp"
#include "policy/probe/perturbations.hpp"

namespace comet::pytorch {

/// One for each of a node's inputs or results. Any may be None.
using Gradients = std::vector<Object>;
/// Tensors that a node is to read in place of what it saved.
using Perturbed = std::vector<std::pair<const Saved*, Object>>;

/// Whether the method wants the storage of this tensor perturbed.
bool is_probed(const Saved& saved);
/// A copy of its values, with as much error again as storing them adds.
Object perturbed_memory(Storage& storage);

/// One node, during its own hooks.
class Rerun {
 public:
  /// Before the node has run, it has no `results`.
  Rerun(const PassGraph& pass, NodeNumber number, Gradients gradients, Gradients results);

  [[nodiscard]] const PassGraph& pass() const { return pass_; }
  [[nodiscard]] NodeNumber number() const { return number_; }
  [[nodiscard]] const Node& node() const { return pass_.node(number_); }
  [[nodiscard]] const Gradients& gradients() const { return gradients_; }
  [[nodiscard]] const Gradients& results() const { return results_; }
  /// If not, it shows no saved tensors.
  [[nodiscard]] bool is_possible() const { return is_possible_; }
  [[nodiscard]] bool has_changed_tensor() const;

  // Saved tensors go by their index in `visited().fields`.
  [[nodiscard]] VisitedNode visited() const;
  [[nodiscard]] Saved& saved(std::size_t field) const { return Saved::Class::get(saved_.at(field)); }
  [[nodiscard]] TensorId probed_record(std::size_t field) const {
    return fields_.at(field).probed_record.value_or(0);
  }
  [[nodiscard]] PlaceId place(std::size_t field) const { return places_.at(field); }
  [[nodiscard]] Object value(std::size_t field) const;
  /// None if it saved nothing under this name.
  [[nodiscard]] Object value(std::string_view name) const;
  /// The operator's `layer_arguments`.
  [[nodiscard]] std::vector<Object> layer_arguments() const;
  /// The `Convolution` or the `FullyConnected` of comet_runtime._sampling that does this node's arithmetic.
  [[nodiscard]] Object layer() const;
  [[nodiscard]] Object weight_gradient() const;

  /// Its results for other gradients, or for other saved tensors.
  [[nodiscard]] Gradients run(const Gradients& gradients, Perturbed stand_ins = {}) const;
  /// What the engine makes of a result. None if it would go nowhere, or cannot be measured.
  [[nodiscard]] Object fit(const Object& result, std::size_t input) const;
  /// These fields, with the record that they share perturbed.
  [[nodiscard]] Perturbed perturbed(std::span<const std::size_t> fields) const;
  /// What perturbing adds to a saved tensor. With `stands_in`, it has that tensor's layout.
  [[nodiscard]] Object error_in(std::size_t field, bool stands_in) const;

 private:
  bool find_saved();
  void add_field(std::string_view name, const Object& holder);

  const PassGraph& pass_;
  NodeNumber number_;
  Gradients gradients_, results_;
  std::vector<Object> saved_;  // These three run side by side.
  std::vector<VisitedField> fields_;
  std::vector<PlaceId> places_;
  bool is_possible_;
};

}  // namespace comet::pytorch
