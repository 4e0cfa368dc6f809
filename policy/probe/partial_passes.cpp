#include "policy/probe/partial_passes.hpp"

#include <algorithm>
#include <unordered_set>
#include <vector>

#include "policy/probe/visits.hpp"

namespace comet {
namespace {

// A pipeline puts off the weight passes of about one micro-batch for each of its stages.
constexpr std::size_t most_open_passes = 256;

}  // namespace

std::set<NodeNumber> nodes_that_run(const Graph& graph, std::span<const NodeNumber> nodes,
                                    const std::set<NodeNumber>& wanted) {
  std::set<NodeNumber> running;
  const auto is_needed = [&](const Input& input) {
    return input.kind != Input::Kind::constant &&
           (wanted.contains(input.node) || running.contains(input.node));
  };
  for (const NodeNumber number : nodes) {
    const Node* node = graph.find(number);
    if (node != nullptr && std::ranges::any_of(node->inputs, is_needed)) running.insert(number);
  }
  return running;
}

bool is_representative(std::size_t running, std::size_t held, bool keeps_graph) {
  return !keeps_graph || 2 * running >= held;
}

void SplitPasses::note_input_pass(const Graph& graph, std::span<const NodeNumber> roots) {
  if (roots.empty()) return;
  Range range{std::ranges::min(roots), std::ranges::max(roots)};
  std::vector<NodeNumber> ahead(roots.begin(), roots.end());
  std::unordered_set<NodeNumber> seen;
  while (!ahead.empty()) {
    const NodeNumber number = ahead.back();
    ahead.pop_back();
    const Node* node = graph.find(number);
    if (node == nullptr || !seen.insert(number).second) continue;
    range.oldest = std::min(range.oldest, number);
    for (const Input& input : node->inputs) {
      // A cached copy of a weight may be far older than this forward pass.
      if (input.kind == Input::Kind::node && !leaf_behind(graph, input)) ahead.push_back(input.node);
    }
  }
  if (ranges_.size() >= most_open_passes) ranges_.pop_front();
  ranges_.push_back(range);
}

bool SplitPasses::were_run(std::span<const NodeNumber> roots) const {
  return std::ranges::any_of(ranges_, [&](const Range& range) {
    const auto is_within = [&](NodeNumber root) { return range.oldest <= root && root <= range.newest; };
    return !roots.empty() && std::ranges::all_of(roots, is_within);
  });
}

}  // namespace comet
