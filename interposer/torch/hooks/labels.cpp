#include "interposer/torch/hooks/labels.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "interposer/torch/hooks/tap.hpp"
#include "interposer/torch/hooks/unpack.hpp"
#include "interposer/torch/hooks/workspace.hpp"
#include "interposer/torch/recipes/planning.hpp"

namespace comet::pytorch {
namespace {

/// Those of a node's saved tensors that the core follows. The three run side by side.
struct Followed {
  std::vector<Object> packed;
  std::vector<SavedField> fields;
  std::vector<Save> saves;
};

/// It reads no more fields than it takes to find the `expected` tensors, unless the core needs them all.
Followed followed_by(const Reached& reached, std::size_t expected) {
  const NodeClass& node_class = *reached.node_class;
  Followed followed;
  std::size_t found = 0;
  bool needs_all = false;
  for (const NodeClass::Field& field : node_class.fields) {
    if (found >= expected && !needs_all) break;
    for (Object& packed : packed_in(reached.node, field)) {
      Saved* saved = Saved::Class::find(packed);
      if (saved == nullptr || !saved->storage) continue;
      if (CallSite* site = saved->save.site) {
        ++found;
        needs_all |= StepGraph::needs_other_fields(*node_class.op, site->field(node_class.name, field.name));
      }
      saved->complete_layout();
      followed.fields.push_back(
          {field.name, saved->layout.shape, saved->layout.strides, saved->is_weight, saved->is_constant});
      followed.saves.push_back(saved->save);
      followed.packed.push_back(std::move(packed));
    }
  }
  return followed;
}

bool can_measure(Measurement::Kind kind, const ValueType& type) {
  using enum Measurement::Kind;
  const bool only_compares = kind == least || kind == most || kind == typical;
  return is_float(type.type) || (only_compares && (type.name.starts_with("int") || type.name == "float64"));
}

/// It waits for a GPU, since even the first step must not be stored under the wrong role.
std::vector<double> measure(const Followed& followed, std::span<const Measurement> measurements) {
  constexpr auto names = std::to_array<std::string_view>(
      {"root_mean_square", "mean", "median", "least", "most", "variation", "typical"});
  std::vector<std::tuple<std::string_view, Object>> requests;
  for (const auto& [kind, field] : measurements) {
    const Saved& saved = Saved::Class::get(followed.packed[field]);
    if (!saved.storage || !can_measure(kind, *saved.layout.type) || saved.storage->device().is_capturing() ||
        saved.storage->size() == 0 || !saved.tensor.call("numel"_name).as<bool>()) {
      return {};
    }
    // An alias of its own keeps another thread from releasing the storage meanwhile.
    requests.emplace_back(names.at(static_cast<std::size_t>(kind)), saved.tensor.call("detach"_name));
  }
  const TapLock::Released unlocked(tap().lock);
  return tap().helpers.call("measure"_name, requests).as<std::vector<double>>();
}

bool is_any_alive(std::span<const Save> saves) {
  const Core::Locked core(tap().core);
  return std::ranges::any_of(saves, [&](const Save& save) { return core.runtime().has_reader(save.handle); });
}

void label_node(StepGraph& step, const Reached& reached) {
  const std::vector<Save> expected = step.take_expected(reached.number);
  if (expected.empty()) return;
  if (reached.node_class->is_custom) {
    step.label_custom(reached.number, operator_name(reached.node), expected);
    return;
  }
  // An older PyTorch shows a node's contents only through its unpack hook, so that must be known to be ours.
  if (!internals().shows_packed_objects && !is_any_alive(expected)) return;
  const Followed followed = followed_by(reached, expected.size());
  const auto dims = reached.node_class->op->is(trait::reduces_squares) ? reduced_dims(reached.node)
                                                                       : std::vector<std::int64_t>{};
  step.label(reached.number, {reached.node_class->name, followed.fields, followed.saves, dims},
             [&](std::span<const Measurement> measurements) { return measure(followed, measurements); });
  for (const Object& packed : followed.packed) {
    Saved& saved = Saved::Class::get(packed);
    if (saved.is_result) plan_for_result(saved, reached);
  }
  if (!reached.node_class->op->computed_again.empty()) drop_workspace(reached);
}

void hand_over(std::span<const Object> roots, std::optional<NodeNumber> incomplete, NodeNumber next) {
  StepGraph& step = this_thread().step;
  std::vector<Reached> savers;
  walk(
      roots, [&](NodeNumber number) { return number != incomplete && step.lacks(number, next); },
      [&](Reached reached, const Node& node) {
        step.add_node(reached.number, node);
        if (node.saves_tensors || node.is_custom) savers.push_back(std::move(reached));
      });
  step.find_blocks();
  for (const Reached& reached : savers) label_node(step, reached);
  step.settle(incomplete);
}

}  // namespace

void extend_graph(const Object& producer, const Input& as_input, NodeNumber incomplete, NodeNumber next) {
  std::vector<Object> roots;
  if (as_input.kind == Input::Kind::node && as_input.node == incomplete) {
    for (const Object& edge : producer.attr("next_functions"_name).as<std::vector<Object>>()) {
      roots.push_back(edge[0]);
    }
  } else if (as_input.kind == Input::Kind::node && this_thread().step.lacks(as_input.node, next)) {
    roots.push_back(producer);
  }
  hand_over(roots, incomplete, next);
}

void complete_graph(std::span<const Object> roots, NodeNumber next) {
  // A pass inside another may be the one chance to see a reentrant checkpoint's region.
  if (!std::exchange(this_thread().awaits_graph, false) && !internals().is_inside_backward()) return;
  hand_over(roots, std::nullopt, next);
}

}  // namespace comet::pytorch
