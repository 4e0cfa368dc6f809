#include "interposer/torch/foreign_hooks.hpp"

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "interposer/torch/hooks/tap.hpp"

namespace comet::pytorch {
namespace {

/// Counts the nodes that a thread has made since its last backward pass.
struct Tally {
  std::vector<bool> stack;  ///< Whether each pair of hooks is foreign.
  NodeNumber counted_up_to = 0;
  NodeNumber all = 0, under_foreign_hooks = 0;

  void catch_up(NodeNumber next) {
    const NodeNumber made = next - std::exchange(counted_up_to, next);
    all += made;
    if (std::ranges::any_of(stack, std::identity{})) under_foreign_hooks += made;
  }
};

thread_local Tally tally;

}  // namespace

void note_hooks_pushed(bool is_foreign) {
  if (is_foreign) tally.catch_up(internals().next_node_number());
  tally.stack.push_back(is_foreign);
}

void note_hooks_popped() {
  if (tally.stack.empty()) return;
  if (tally.stack.back()) tally.catch_up(internals().next_node_number());
  tally.stack.pop_back();
}

void review_foreign_hooks() {
  tally.catch_up(internals().next_node_number());
  // Two thirds, as a script may run a second forward pass under its hooks only to look at it.
  if (3 * std::exchange(tally.under_foreign_hooks, 0) <= 2 * std::exchange(tally.all, 0)) return;
  tap().warn(
      "hooks",
      "the script's own saved-tensor hooks (such as save_on_cpu) took most of a step's tensors, so those "
      "are not compressed. Remove the hooks to have them compressed");
}

}  // namespace comet::pytorch
