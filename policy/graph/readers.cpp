#include "policy/graph/readers.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numeric>
#include <optional>

#include "policy/graph/hazards.hpp"
#include "policy/graph/weights.hpp"

namespace comet {
namespace {

/// Whether every floating-point type holds it exactly, and its mean with another such limit too.
bool is_exact_in_every_type(double limit) { return std::abs(limit) <= 32 && std::fmod(limit * 2, 1) == 0; }

/// Absent if rounding could move a value across a limit.
std::optional<Interval> interval_of(const Node& node) {
  if (node.op->settings.empty()) return above_zero;
  const auto lowest = node.setting("min_val");
  const auto highest = node.setting("max_val");
  if (!lowest || !highest || !(lowest->first < highest->first) || !is_exact_in_every_type(lowest->first) ||
      !is_exact_in_every_type(highest->first)) {
    return std::nullopt;
  }
  const auto low = static_cast<float>(lowest->first);
  const auto high = static_cast<float>(highest->first);
  return Interval{low, high, (low + high) / 2, low};
}

std::array<std::uint32_t, 2> height_and_width(double height, double width) {
  return {static_cast<std::uint32_t>(height), static_cast<std::uint32_t>(width)};
}

std::optional<Window> window_of(const Node& node, const SavedField& indices,
                                std::span<const SavedField> all) {
  const auto pooled = std::ranges::find(all, "self", &SavedField::name);
  const auto kernel = node.setting("kernel_size");
  const auto padding = node.setting("padding");
  const auto dilation = node.setting("dilation");
  if (pooled == all.end() || indices.shape.size() < 2 || !kernel || !padding || !dilation)
    return std::nullopt;
  const Setting stride = node.setting("stride").value_or(*kernel);
  const auto shape = indices.shape.last<2>();
  const auto strides = indices.strides.last<2>();
  const std::int64_t inner = shape[1] > 1 ? strides[1] : shape[0] > 1 ? strides[0] : 1;
  return Window{static_cast<std::uint32_t>(pooled->shape.back()),
                static_cast<std::uint32_t>(inner),
                {static_cast<std::uint32_t>(shape[0]), static_cast<std::uint32_t>(shape[1])},
                height_and_width(kernel->first, kernel->last),
                height_and_width(stride.first, stride.last),
                height_and_width(padding->first, padding->last),
                height_and_width(dilation->first, dilation->last)};
}

void describe_channels(const SavedField& field, Reader& reader) {
  if (field.shape.size() < 2) return;
  reader.channels = static_cast<std::uint64_t>(field.shape[1]);
  reader.channel_inner = static_cast<std::uint64_t>(std::max<std::int64_t>(field.strides[1], 1));
  reader.row_length = 1;
  for (std::size_t axis = 0; axis < field.shape.size(); ++axis) {
    if (field.strides[axis] != 1 || field.shape[axis] <= 1) continue;
    reader.row_length = static_cast<std::uint64_t>(field.shape[axis]);
    break;
  }
}

bool has_frozen_weight(const Node& node) {
  const auto weight = node.op->weight;
  return weight && *weight < node.inputs.size() && node.inputs[*weight].kind == Input::Kind::constant;
}

bool follows_product(const Graph& graph, const Node& node) {
  const Node* source = node.inputs.empty() ? nullptr : graph.find(node.inputs.front());
  return source != nullptr && source->op->is(trait::multiplies);
}

Role role_in_graph(const Graph& graph, const Node& node, const SavedField& saved) {
  if (saved.is_weight || (saved.is_constant && multiplies_activation(graph, node))) return Role::weight;
  const std::string_view field = saved.name;
  const Role usual = node.op->role_of(field);
  // Only the weight's gradient reads the values of a convolution's input.
  if (usual == Role::convolution && has_frozen_weight(node)) return Role::shape;
  if (node.op->is(trait::delicate_after_product) && follows_product(graph, node)) return Role::delicate;
  if (node.op->is(trait::power)) {
    return !node.setting("exponent") ? Role::delicate : whole_exponent(node) ? Role::smooth : Role::pointwise;
  }
  return usual;
}

bool tolerates_error(const SavedFields& fields) {
  return fields.role != Role::delicate && fields.role != Role::unknown;
}

}  // namespace

std::int64_t SavedField::values() const {
  return std::reduce(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies{});
}

Reader reader_of(const Graph& graph, const Node& node, const SavedField& field,
                 std::span<const SavedField> all) {
  Reader reader{.role = role_in_graph(graph, node, field), .may_write = node.op->is(trait::writes_saved)};
  reader.follows_its_source = reader.role == Role::delicate && node.op->is(trait::delicate_after_product);
  if (reader.role == Role::interval) {
    const auto interval = interval_of(node);
    reader.role = interval ? Role::interval : Role::delicate;
    reader.interval = interval.value_or(Interval{});
  } else if (reader.role == Role::window_index) {
    const auto window = window_of(node, field, all);
    reader.role = window ? Role::window_index : Role::delicate;
    reader.window = window.value_or(Window{});
  } else if (reader.role == Role::convolution || reader.role == Role::linear ||
             reader.role == Role::batch_norm) {
    describe_channels(field, reader);
  }
  return reader;
}

bool shapes_input_gradient(Role role) {
  return role == Role::product || role == Role::batch_norm || role == Role::layer_norm ||
         role == Role::smooth || role == Role::attention || role == Role::pointwise || role == Role::unknown;
}

Role checkpoint_role_for(const Graph& graph, const Node& node) {
  const Operator& op = *node.op;
  const bool is_understood =
      !node.saves_tensors || op.is(trait::continuous) || std::ranges::any_of(op.saved, tolerates_error);
  if (node.is_custom || !is_understood || may_reach_pole(graph, node)) return Role::delicate;
  return op.is(trait::kink) ? Role::checkpoint_kinked : Role::checkpoint;
}

Role stricter_checkpoint_role(Role first, Role second) {
  static_assert(Role::checkpoint < Role::checkpoint_kinked && Role::checkpoint_kinked < Role::delicate);
  return std::max(first, second);
}

}  // namespace comet
