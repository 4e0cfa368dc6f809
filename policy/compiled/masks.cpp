#include "policy/compiled/masks.hpp"

#include <algorithm>
#include <map>
#include <optional>

#include "policy/compiled/storage.hpp"

namespace comet::compiled {
namespace {

/// For each placeholder of the backward graph that is saved, its node in the forward graph.
using SavedNodes = std::map<NodeNumber, NodeNumber>;

/// A bound can keep the signs of a saved tensor, so such a test needs no mask.
bool compares_saved_with_zero(const TracedGraph& backward, NodeNumber comparison) {
  const auto& arguments = backward[comparison].arguments;
  return arguments.size() == 2 && arguments[0].node && arguments[1].is_number(0) &&
         backward[backward.producer_of(*arguments[0].node)].kind == TracedNode::Kind::placeholder;
}

/// Absent unless elementwise operators alone compute the mask from saved tensors. `moved` are gone by then.
std::optional<MovedMask> move_of(const GraphPair& graphs, NodeNumber mask, const SavedNodes& saved,
                                 const NodeSet& moved) {
  NodeSet recipe;
  const NodeList inputs = graphs.forward.placeholders();
  NodeNumber before = inputs.empty() ? 0 : inputs.back() + 1;
  for (NodeList ahead{mask}; !ahead.empty();) {
    const NodeNumber node = ahead.back();
    ahead.pop_back();
    if (const auto found = saved.find(node); found != saved.end()) {
      before = std::max(before, found->second + 1);
    } else if (!graphs.backward.is_elementwise(node) || moved.contains(node)) {
      return std::nullopt;
    } else if (recipe.insert(node).second) {
      ahead.insert(ahead.end(), graphs.backward[node].sources.begin(), graphs.backward[node].sources.end());
    }
  }
  return MovedMask{{recipe.begin(), recipe.end()}, before};
}

NodeList unread_after(const TracedGraph& backward, const std::vector<MovedMask>& masks,
                      const NodeSet& moved) {
  NodeSet involved = moved;
  for (const MovedMask& mask : masks) {
    for (const NodeNumber node : mask.recipe) {
      involved.insert(backward[node].sources.begin(), backward[node].sources.end());
    }
  }
  NodeSet unread = moved;
  for (const NodeNumber node : NodeList(involved.rbegin(), involved.rend())) {
    // Saved sizes stay: Inductor binds its symbols to them.
    if (!backward[node].tensor && !backward.is_call(node)) continue;
    if (std::ranges::all_of(backward.users_of(node),
                            [&](NodeNumber user) { return unread.contains(user); })) {
      unread.insert(node);
    }
  }
  return {unread.rbegin(), unread.rend()};
}

}  // namespace

MaskPlan plan_masks(const GraphPair& graphs) {
  const TracedGraph& backward = graphs.backward;
  SavedNodes saved;
  for (const auto& [node, placeholder] : graphs.saved_values()) {
    if (placeholder) saved[*placeholder] = node;
  }
  MaskPlan plan;
  NodeSet moved;
  for (const NodeNumber node : backward.numbers()) {
    if (!backward.op(node).is(trait::compares) || !is_worth_storing(backward, node)) continue;
    if (compares_saved_with_zero(backward, node)) continue;
    if (const auto mask = move_of(graphs, node, saved, moved)) {
      plan.masks.push_back(*mask);
      moved.insert(node);
    }
  }
  plan.unread = unread_after(backward, plan.masks, moved);
  return plan;
}

}  // namespace comet::compiled
