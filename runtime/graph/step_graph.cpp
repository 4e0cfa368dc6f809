#include "runtime/graph/step_graph.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "policy/graph/blocks.hpp"

namespace comet {
namespace {

// Some nodes never turn up: dead ends, and in-place operators on views.
constexpr std::size_t most_expected = 1024;
// A formula that has not shown its hazard within this many further layers, or nodes, is taken to have none.
constexpr std::uint64_t held_back_layers = 3;
constexpr NodeNumber held_back_nodes = 48;
// A factor with this many times fewer values than the other is one for each row, or the like.
constexpr std::int64_t least_broadcast = 16;

bool bears_error(Role role) {
  return shapes_input_gradient(role) || role == Role::linear || role == Role::convolution;
}

/// What only its saved tensors tell of a node. A factor that is missing from them is a small one.
void note_shapes(Node& node, const NodeContents& contents) {
  const std::span<const SavedField> fields = contents.fields;
  const bool has_two_variables =
      node.inputs.size() == 2 && std::ranges::count(node.inputs, Input::Kind::constant, &Input::kind) == 0;
  if (node.op->is(trait::scales) && has_two_variables && !fields.empty()) {
    const auto [fewest, most] = std::ranges::minmax(fields, {}, &SavedField::values);
    node.broadcasts = fields.size() == 1 || most.values() >= least_broadcast * fewest.values();
  }
  if (!node.op->is(trait::reduces_squares)) return;
  const auto input = std::ranges::find(fields, "self", &SavedField::name);
  if (input != fields.end()) node.reduction = reduction_of(input->shape, contents.reduced_dims);
}

}  // namespace

void StepGraph::add_node(NodeNumber number, const Node& node) {
  graph_.add(number, node);
  labels_of(number).clear();
  if (node.is_custom || may_endanger(node)) new_hazards_.push_back(number);
  if (node.op->is(trait::layer)) ++layers_;
  if (finds_blocks_) without_position_.push_back(number);
}

void StepGraph::find_blocks() {
  std::ranges::sort(without_position_);
  for (const NodeNumber number : without_position_) {
    if (Node* node = graph_.find(number)) node->block = position_of(graph_, *node);
  }
  without_position_.clear();
}

std::vector<StepGraph::Label>& StepGraph::labels_of(NodeNumber number) {
  const std::size_t slot = number % capacity;
  if (slot >= labels_.size()) labels_.resize(slot + 1);
  return labels_[slot];
}

void StepGraph::expect_label(NodeNumber number, Save save, const Input& producer) {
  if (expected_.size() >= most_expected) expected_.pop_front();
  auto position = expected_.end();
  while (position != expected_.begin() && std::prev(position)->node > number) --position;
  expected_.insert(position, {number, save, producer});
}

std::vector<Save> StepGraph::take_expected(NodeNumber number) {
  const auto first = std::ranges::lower_bound(expected_, number, {}, &Expected::node);
  auto end = first;
  std::vector<Save> saves;
  for (; end != expected_.end() && end->node == number; ++end) saves.push_back(end->save);
  expected_.erase(first, end);
  return saves;
}

void StepGraph::label(NodeNumber number, const NodeContents& contents, const Measure& measure) {
  Node* node = graph_.find(number);
  if (node == nullptr) return;
  note_shapes(*node, contents);
  for (std::size_t index = 0; index < contents.fields.size(); ++index) {
    const SavedField& field = contents.fields[index];
    const Save& save = contents.saves[index];
    if (save.site == nullptr) continue;
    Label label{number, save, &save.site->field(contents.op, field.name),
                reader_of(graph_, *node, field, contents.fields)};
    const bool is_new = !label.field->has_been_checked;
    if (is_new) {
      label.field->values = check_values(*node, label.reader.role, contents.fields, index, measure);
      label.field->has_been_checked = true;
      // Batch norm takes the common part of the last layer's input out of that layer's gradient, but not its
      // error.
      if (label.reader.role == Role::batch_norm && label.field->values.stricter_role &&
          !node->inputs.empty()) {
        const Input layer = graph_.origin_of(node->inputs.front());
        if (graph_.find(layer) != nullptr)
          heed(std::array{Endangered{layer.node, Safeguard::until_measured}});
      }
    }
    node->has_spread_constant |= label.field->values.is_spread_constant;
    const bool is_tolerant = bears_error(label.reader.role) || label.reader.follows_its_source;
    if (is_tolerant && is_new) {
      held_back_.push_back({number, layers_});
    } else {
      send(label);
    }
    if (is_tolerant) labels_of(number).push_back(label);
  }
}

void StepGraph::label_custom(NodeNumber number, std::string_view op, std::span<const Save> saves) {
  if (Node* node = graph_.find(number)) {
    node->saves_activations = std::ranges::any_of(saves, &Save::is_large_activation);
  }
  for (const Save& save : saves) {
    sites_.label(save.handle, *save.site, save.site->field(op, ""),
                 {.role = Role::opaque, .may_write = true});
  }
}

void StepGraph::send(Label& label, Safeguard at_least) {
  Reader reader = label.reader;
  const CallSite::Field& field = *label.field;
  const Safeguard safeguard = std::max({field.safeguard, field.values.safeguard, at_least});
  reader.role = field.values.stricter_role.value_or(reader.role);
  reader.needs_sample = safeguard != Safeguard::none;
  if (safeguard == Safeguard::exact || label.save.site->feeds_loss) {
    if (shapes_input_gradient(reader.role)) reader.role = Role::delicate;
    reader.follows_its_source = false;
  }
  sites_.label(label.save.handle, *label.save.site, *label.field, reader);
  label.is_sent = true;
}

void StepGraph::heed(std::span<const Endangered> endangered) {
  for (const auto& [node, safeguard] : endangered) {
    for (Label& label : labels_of(node)) {
      label.field->safeguard = std::max(label.field->safeguard, safeguard);
      if (label.is_sent) send(label);  // In time for this step too, unless the tensor has been stored.
    }
  }
}

/// A node joins the graph only once something that follows it saves a tensor. That of a side loss, such as
/// the entropy of a gate, may not do so until backward starts, and could be anything.
bool StepGraph::may_have_unseen_hazard(NodeNumber number, NodeNumber newest) const {
  const auto later = std::ranges::upper_bound(expected_, number, {}, &Expected::node);
  return std::any_of(later, expected_.end(), [&](const Expected& each) {
    if (each.node >= newest) return false;
    const auto endangered = endangered_before(graph_, each.producer, Safeguard::exact);
    return std::ranges::find(endangered, Endangered{number, Safeguard::exact}) != endangered.end();
  });
}

void StepGraph::settle(std::optional<NodeNumber> newest) {
  sites_.check_departed_again();
  for (const NodeNumber number : new_hazards_) heed(endangered_by(graph_, number));
  new_hazards_.clear();
  std::erase_if(held_back_, [&](const HeldBack& held) {
    if (newest && *newest <= held.node + held_back_nodes && layers_ < held.layers_before + held_back_layers) {
      return false;
    }
    const bool is_in_doubt = newest && may_have_unseen_hazard(held.node, *newest);
    for (Label& label : labels_of(held.node)) {
      if (!label.is_sent) send(label, is_in_doubt ? Safeguard::until_measured : Safeguard::none);
    }
    return true;
  });
}

}  // namespace comet
