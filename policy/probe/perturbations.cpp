#include "policy/probe/perturbations.hpp"

#include <algorithm>
#include <utility>

namespace comet {
namespace {

/// A mask keeps all that a comparison needs, so it has no error.
bool reads_values(Role role) { return role != Role::shape && role != Role::interval; }

Perturbation cheapest_way(const VisitedNode& visited, std::vector<std::size_t> fields) {
  using enum Perturbation::Way;
  const Operator& op = *visited.node->op;
  if (fields.size() > 1) return {rerun, std::move(fields)};
  const auto input = layer_input(visited);
  if (op.weight && input && visited.fields[fields.front()].name == visited.fields[*input].name)
    return {weight_gradient, std::move(fields), *op.weight};
  if (op.is(trait::multiplies) && visited.has_gradient) {
    const std::size_t other_factor = visited.fields[fields.front()].name == "self" ? 1 : 0;
    return {product, std::move(fields), other_factor};
  }
  return {rerun, std::move(fields)};
}

}  // namespace

bool is_convolution(const Node& node) {
  return std::ranges::any_of(node.op->saved,
                             [](const SavedFields& fields) { return fields.role == Role::convolution; });
}

std::optional<std::size_t> layer_input(const VisitedNode& visited) {
  if (!visited.has_gradient || !visited.has_weight_gradient) return std::nullopt;
  for (std::size_t index = 0; index < visited.fields.size(); ++index) {
    const VisitedField& field = visited.fields[index];
    const Role usual = visited.node->op->role_of(field.name);
    if ((usual == Role::convolution || usual == Role::linear) && !field.is_weight) return index;
  }
  return std::nullopt;
}

std::vector<Perturbation> perturbations_of(const VisitedNode& visited) {
  std::vector<std::vector<std::size_t>> by_storage;
  for (std::size_t index = 0; index < visited.fields.size(); ++index) {
    const VisitedField& field = visited.fields[index];
    if (!field.probed_record || !reads_values(field.role)) continue;
    const auto same = std::ranges::find_if(by_storage, [&](const std::vector<std::size_t>& views) {
      return visited.fields[views.front()].probed_record == field.probed_record;
    });
    (same == by_storage.end() ? by_storage.emplace_back() : *same).push_back(index);
  }
  std::vector<Perturbation> perturbations;
  perturbations.reserve(by_storage.size());
  for (auto& views : by_storage) perturbations.push_back(cheapest_way(visited, std::move(views)));
  return perturbations;
}

NormalisationFields normalisation_fields(const Operator& op) {
  const std::vector<std::string_view> statistics = split_names(op.statistics);
  NormalisationFields fields;
  if (!statistics.empty()) fields.inverse_deviation = statistics.back();
  if (statistics.size() > 1) fields.mean = statistics.front();
  return fields;
}

}  // namespace comet
