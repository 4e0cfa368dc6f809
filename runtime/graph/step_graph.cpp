#include "runtime/graph/step_graph.hpp"

#include <algorithm>
#include <utility>

#include "policy/graph/hazards.hpp"

namespace comet {
namespace {

// Some nodes never turn up: dead ends, and in-place operators on views.
constexpr std::size_t most_expected = 1024;

}  // namespace

void StepGraph::add_node(NodeNumber number, const Node& node) {
  graph_.add(number, node);
  if (node.op->pole) new_poles_.push_back(number);
}

void StepGraph::expect_label(NodeNumber number, Save save) {
  if (expected_.size() >= most_expected) expected_.pop_front();
  auto position = expected_.end();
  while (position != expected_.begin() && std::prev(position)->first > number) --position;
  expected_.emplace(position, number, save);
}

std::vector<Save> StepGraph::take_expected(NodeNumber number) {
  const auto found = std::ranges::equal_range(expected_, number, {}, &std::pair<NodeNumber, Save>::first);
  std::vector<Save> saves;
  saves.reserve(found.size());
  for (const auto& [node, save] : found) saves.push_back(save);
  expected_.erase(found.begin(), found.end());
  return saves;
}

void StepGraph::label(NodeNumber number, const NodeContents& contents, const Measure& measure) {
  const Node* node = graph_.find(number);
  if (node == nullptr) return;
  for (std::size_t index = 0; index < contents.fields.size(); ++index) {
    const SavedField& field = contents.fields[index];
    const Save& save = contents.saves[index];
    if (save.site == nullptr) continue;
    const Label label{number, save, &save.site->field(contents.op, field.name),
                      reader_of(graph_, *node, field, contents.fields)};
    const bool is_new = !label.field->has_been_checked;
    if (is_new) {
      label.field->stricter_role =
          role_from_values(*node, label.reader.role, contents.fields, index, measure);
      label.field->has_been_checked = true;
    }
    const bool is_flat = label.reader.role == Role::smooth && node->op->is(trait::flat);
    if (is_flat && is_new) {
      held_back_.push_back(label);
      continue;
    }
    if (is_flat) {
      if (recent_flat_.size() >= hazard_reach) recent_flat_.pop_front();
      recent_flat_.push_back(label);
    }
    send(label);
  }
}

void StepGraph::label_custom(std::string_view op, std::span<const Save> saves) {
  for (const Save& save : saves) {
    sites_.label(save.handle, *save.site, save.site->field(op, ""),
                 {.role = Role::opaque, .may_write = true});
  }
}

void StepGraph::send(const Label& label) {
  Reader reader = label.reader;
  reader.role = label.field->stricter_role.value_or(reader.role);
  if (label.save.site->feeds_loss && shapes_input_gradient(reader.role)) reader.role = Role::delicate;
  sites_.label(label.save.handle, *label.save.site, *label.field, reader);
}

void StepGraph::make_exact(NodeNumber flat_node) {
  for (const Label& label : held_back_) {
    if (label.node == flat_node) label.field->stricter_role = Role::delicate;
  }
  for (const Label& label : recent_flat_) {
    if (label.node != flat_node || label.field->stricter_role == Role::delicate) continue;
    label.field->stricter_role = Role::delicate;
    send(label);  // In time for this step too, unless the tensor has been stored.
  }
}

void StepGraph::settle(std::optional<NodeNumber> newest) {
  for (const NodeNumber number : new_poles_) {
    const Node* node = graph_.find(number);
    if (node == nullptr || (held_back_.empty() && recent_flat_.empty())) continue;
    for (const NodeNumber flat_node : flat_nodes_before_pole(graph_, *node)) make_exact(flat_node);
  }
  new_poles_.clear();
  for (const Label& label : std::exchange(held_back_, {})) {
    if (newest && *newest <= label.node + hazard_reach) {
      held_back_.push_back(label);
    } else {
      send(label);
    }
  }
}

}  // namespace comet
