#include "interposer/torch/sampling/earliest_layer.hpp"

#include <algorithm>
#include <cstddef>
#include <memory>
#include <utility>

#include "interposer/torch/hooks/tap.hpp"
#include "policy/probe/visits.hpp"

namespace comet::pytorch {
namespace {

// Enough for one of them to lie on the route, even after a few embeddings or derived weights.
constexpr std::size_t most_shortcuts = 4;

struct Shortcut {
  NodeNumber number = 0;
  std::weak_ptr<Object> node;
};

thread_local std::vector<Shortcut> shortcuts;

/// Empty unless it is a root, or has a shortcut.
Object known_node(NodeNumber number, std::span<const Object> roots,
                  std::span<const NodeNumber> root_numbers) {
  if (const auto root = std::ranges::find(root_numbers, number); root != root_numbers.end()) {
    return roots[static_cast<std::size_t>(root - root_numbers.begin())];
  }
  const auto shortcut = std::ranges::find(shortcuts, number, &Shortcut::number);
  const auto node = shortcut == shortcuts.end() ? nullptr : shortcut->node.lock();
  return node ? *node : Object();
}

/// Each hop costs PyTorch a microsecond. Empty if its graph is not the one that the route was found in.
Object follow(Object node, std::span<const Hop> hops) {
  for (const Hop& hop : hops) {
    const Object edges = node.attr("next_functions"_name);
    node = hop.input < edges.size() ? edges[hop.input][0] : Object::none();
    if (node.is_none()) return {};
  }
  return node;
}

}  // namespace

void note_shortcut(Saved& saved, const Object& source, const Input& as_input) {
  // A node that is not older may hold the one that holds `saved`, and none of them would ever be freed.
  if (as_input.kind != Input::Kind::node || as_input.node >= saved.node) return;
  if (!shortcuts.empty() && shortcuts.front().node.expired()) shortcuts.clear();
  if (shortcuts.size() >= most_shortcuts) return;
  saved.shortcut = std::make_shared<Object>(source);
  shortcuts.push_back({as_input.node, saved.shortcut});
}

std::vector<Object> approach_earliest_layer(std::span<const Object> roots) {
  std::vector<Object> nodes;
  std::vector<NodeNumber> numbers;
  for (const Object& root : roots) {
    if (root.is_none()) continue;
    nodes.push_back(root);
    numbers.push_back(number_of(root));
  }
  const auto route = route_to_earliest_layer(this_thread().step.graph(), numbers);
  if (!route) return nodes;
  std::size_t done = route->hops.size();
  Object start = known_node(route->end, nodes, numbers);
  while (!start) start = known_node(route->hops.at(--done).from, nodes, numbers);
  shortcuts.clear();  // The script may keep this graph, and the next one needs its own.
  Object layer = follow(std::move(start), std::span(route->hops).subspan(done));
  return layer ? std::vector{std::move(layer)} : nodes;
}

}  // namespace comet::pytorch
