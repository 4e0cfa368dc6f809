// Finds the nodes of each checkpointed region, and labels the inputs that the checkpoint saves.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "policy/graph/graph.hpp"
#include "runtime/graph/call_sites.hpp"
#include "runtime/graph/step_graph.hpp"

namespace comet {

/// What saves a tensor.
enum class Saver : std::uint8_t {
  node,  ///< An ordinary one.
  /// A checkpoint that records its region's nodes in forward, but none of their tensors.
  checkpoint,
  /// A checkpoint that records nothing until backward runs its region again.
  reentrant_checkpoint,
};

/// A region's nodes have consecutive numbers. It belongs to one thread, as its graph does.
class Checkpoints {
 public:
  Checkpoints(CallSites& sites, const Graph& graph) : sites_(sites), graph_(graph) {}

  /// Whether a region has yet to be judged.
  [[nodiscard]] bool is_in_region() const { return !open_.empty(); }
  /// For every save meanwhile, after the nodes before it have joined the graph. `first_incomplete` is the
  /// number of the node that saves, or of the next if none does. While a region runs no save is seen, so any
  /// ends the last.
  void note_save(Saver saver, NodeNumber first_incomplete);
  /// Then, for the input of a checkpoint. A region starts at the node numbered `next`.
  void add_input(Save save, Saver saver, bool is_activation, NodeNumber first_incomplete, NodeNumber next);

  /// After the nodes that the pass starts from have joined the graph. If it runs inside another pass, as a
  /// reentrant checkpoint's does, `outer_node` is the one that is running there.
  void begin_backward(NodeNumber next, std::optional<NodeNumber> outer_node);

 private:
  struct Region {
    NodeNumber start = 0;
    std::optional<NodeNumber> end;
    std::vector<Save> inputs;
    std::vector<NodeNumber> missing;  ///< Those of its nodes that are not in the graph yet.
    Role role = Role::checkpoint;     ///< Judged by the others.

    void close(NodeNumber first_after);
    void judge_new_nodes(const Graph& graph);
    /// A node that never turns up got no gradient, and may have fed a decision such as argmax.
    [[nodiscard]] Role final_role() const { return missing.empty() ? role : Role::delicate; }
  };

  void settle(NodeNumber end, std::size_t most_open);
  void label(Save input, Role role);

  CallSites& sites_;
  const Graph& graph_;
  std::vector<Region> open_;  ///< Oldest first.
  NodeNumber next_at_last_pass_ = 0;
};

}  // namespace comet
