// The graph that one thread is building, and the labels that follow from it.
//
// When a tensor is saved, a tap knows only the number of the node that saves it. That node is complete a few
// operators later. The tap then hands it over with its fields, and each tensor gets its label: its place and
// role.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "policy/graph/graph.hpp"
#include "policy/graph/hazards.hpp"
#include "policy/graph/readers.hpp"
#include "policy/graph/value_checks.hpp"
#include "runtime/graph/call_sites.hpp"

namespace comet {

/// One tensor, saved by one node.
struct Save {
  Handle handle;
  CallSite* site = nullptr;  ///< Null if it is to get no label.
  bool is_large_activation = false;
};

/// What a node saved. The two spans run side by side.
struct NodeContents {
  std::string_view op;  ///< As rules and the report name it.
  std::span<const SavedField> fields;
  std::span<const Save> saves;
  std::span<const std::int64_t> reduced_dims;  ///< Of a norm or a variance.
};

/// Each thread has its own, as each numbers its own nodes. It takes the core's lock where it needs it.
class StepGraph {
 public:
  /// Nodes further back than this are forgotten.
  static constexpr std::size_t capacity = std::size_t{1} << 15;

  explicit StepGraph(CallSites& sites, bool finds_blocks = false)
      : sites_(sites), finds_blocks_(finds_blocks) {}

  [[nodiscard]] const Graph& graph() const { return graph_; }
  /// Whether a node should be handed over, while `next` is the number that this thread's next node will get.
  [[nodiscard]] bool lacks(NodeNumber number, NodeNumber next) const {
    return number < next && next - number <= capacity && graph_.find(number) == nullptr;
  }
  void add_node(NodeNumber number, const Node& node);
  /// After each batch of nodes, before they are labelled.
  void find_blocks();

  /// `producer` computed the tensor that the node of this number saves.
  void expect_label(NodeNumber number, Save save, const Input& producer = {});
  /// The saves that have been waiting for this node. They wait no longer.
  std::vector<Save> take_expected(NodeNumber number);

  /// Whether this field's label depends on the node's other fields. If none does, `label` needs only those
  /// that were expected.
  static bool needs_other_fields(const Operator& op, const CallSite::Field& field) {
    return !field.has_been_checked || op.role_of(field.name) == Role::window_index;
  }
  /// The nodes that it reads must have been added. `measure` is called only for a field that is new.
  void label(NodeNumber number, const NodeContents& contents, const Measure& measure);
  /// For a node whose backward is the program's own code, which could do anything with its tensors.
  void label_custom(NodeNumber number, std::string_view op, std::span<const Save> saves);

  /// To be called after each batch of nodes and labels. `newest` is the number of the node that is being
  /// built, or absent once the forward pass is over.
  void settle(std::optional<NodeNumber> newest);

 private:
  struct Label {
    NodeNumber node = 0;
    Save save;
    CallSite::Field* field = nullptr;
    Reader reader;
    bool is_sent = false;
  };

  struct Expected {
    NodeNumber node = 0;
    Save save;
    Input producer;
  };

  /// A node that saves at a new place. Its labels wait until it is known what follows it.
  struct HeldBack {
    NodeNumber node = 0;
    std::uint64_t layers_before = 0;
  };

  std::vector<Label>& labels_of(NodeNumber number);
  void send(Label& label, Safeguard at_least = Safeguard::none);
  void heed(std::span<const Endangered> endangered);
  [[nodiscard]] bool may_have_unseen_hazard(NodeNumber number, NodeNumber newest) const;

  CallSites& sites_;
  bool finds_blocks_;
  Graph graph_{capacity};
  std::vector<NodeNumber> without_position_;
  std::deque<Expected> expected_;  ///< Oldest first.
  std::vector<NodeNumber> new_hazards_;
  /// Those that a hazard could change, in slots like the graph's.
  std::vector<std::vector<Label>> labels_;
  std::vector<HeldBack> held_back_;
  std::uint64_t layers_ = 0;  ///< So far.
};

}  // namespace comet
