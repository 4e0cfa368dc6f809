#include "policy/compiled/steps.hpp"

#include <algorithm>
#include <functional>
#include <numeric>

namespace comet::compiled {
namespace {

// A run's intermediates are about six tensors, so in this many slices they take less room than one.
constexpr std::int64_t most_slices = 8;
constexpr std::int64_t fewest_values_in_slice = 1 << 15;

bool has_argument(const TracedNode& node, std::size_t position, std::string_view name) {
  return position < node.arguments.size() && node.arguments[position].name == name;
}

bool is_sum(const TracedGraph& graph, NodeNumber node) {
  return graph.op(node).is(trait::sums) && has_argument(graph[node], 1, "dim");
}

/// The tensor over which a node loops: an elementwise operator's result, or a sum's operand. Else null.
const TracedTensor* domain_of(const TracedGraph& graph, NodeNumber node) {
  if (is_sum(graph, node)) {
    node = graph[node].sources.front();
  } else if (graph.is_view(node) || !graph.is_elementwise(node)) {
    return nullptr;
  }
  const auto& tensor = graph[node].tensor;
  return tensor && !tensor->shape.empty() ? &*tensor : nullptr;
}

bool sums_over(const TracedGraph& graph, NodeNumber node, std::size_t dimension) {
  if (!is_sum(graph, node)) return false;
  const auto from_first = static_cast<double>(dimension);
  const double from_last = from_first - static_cast<double>(domain_of(graph, node)->shape.size());
  const auto& listed = graph[node].arguments[1].numbers;
  return listed.empty() ||
         std::ranges::any_of(listed, [&](double each) { return each == from_first || each == from_last; });
}

/// The nodes of a step.
struct Group {
  NodeSet nodes;
  const TracedTensor* domain = nullptr;  ///< Of a fused run.
  /// Those along which it can be sliced: no sum that the run itself reads has removed them.
  std::vector<std::size_t> dimensions;
};

void add_with_parts(const TracedGraph& graph, NodeNumber node, NodeSet& nodes) {
  nodes.insert(node);
  for (const NodeNumber user : graph.users_of(node)) {
    if (graph.part_taken(user)) add_with_parts(graph, user, nodes);
  }
}

Group start_group(const TracedGraph& graph, NodeNumber node) {
  Group group{.domain = domain_of(graph, node)};
  add_with_parts(graph, node, group.nodes);
  if (group.domain == nullptr) return group;
  for (const std::size_t dimension : group.domain->stride_order) {
    if (group.domain->size_names[dimension] != "1") group.dimensions.push_back(dimension);
  }
  return group;
}

bool try_to_fuse(const TracedGraph& graph, NodeNumber node, Group& run) {
  const TracedTensor* domain = domain_of(graph, node);
  const std::size_t rank = run.domain->shape.size();
  if (domain == nullptr || domain->shape.size() != rank) return false;
  auto dimensions = run.dimensions;
  bool reads_run = false;
  for (const NodeNumber source : graph[node].sources) {
    if (!run.nodes.contains(source)) continue;
    if (graph[source].tensor.value().shape.size() != rank) return false;
    std::erase_if(dimensions, [&](std::size_t each) { return sums_over(graph, source, each); });
    reads_run = true;
  }
  if (dimensions.empty()) return false;
  for (std::size_t dimension = 0; dimension < rank; ++dimension) {
    // As in a normalisation, a run may go on computing with one of its own sums.
    const bool may_be_one =
        reads_run && !is_sum(graph, node) && std::ranges::count(dimensions, dimension) == 0;
    const std::string& size = domain->size_names[dimension];
    if (size != run.domain->size_names[dimension] && !(may_be_one && size == "1")) return false;
  }
  run.nodes.insert(node);
  run.dimensions = dimensions;
  return true;
}

/// Whether a step in the middle of a run leaves it whole: it reads none of it, and takes no more room.
bool can_go_before(const TracedGraph& graph, const Group& group, const Group& run) {
  const NodeNumber first = *group.nodes.begin();
  const NodeList& sources = graph[first].sources;
  if (std::ranges::any_of(sources, [&](NodeNumber each) { return run.nodes.contains(each); })) return false;
  if (graph.is_view(first) || graph.is_ours(first, "unpack")) return true;
  const auto is_small = [&](NodeNumber node) {
    return !graph[node].tensor || graph[node].tensor->values() < run.domain->values();
  };
  return std::ranges::all_of(sources, is_small) && std::ranges::all_of(group.nodes, is_small);
}

std::vector<Group> group_nodes(const TracedGraph& graph) {
  std::vector<Group> groups;
  for (const NodeNumber node : graph.numbers()) {
    if (!graph.is_call(node) || graph.is_ours(node, "begin_backward")) continue;
    if (graph.part_taken(node) && graph.is_call(graph[node].sources.front())) continue;  // With its source.
    const bool is_in_run = !groups.empty() && groups.back().domain != nullptr;
    if (is_in_run && try_to_fuse(graph, node, groups.back())) continue;
    const Group group = start_group(graph, node);
    if (is_in_run && can_go_before(graph, group, groups.back())) {
      groups.insert(groups.end() - 1, Group{group.nodes});
    } else {
      groups.push_back(group);
    }
  }
  return groups;
}

std::optional<std::size_t> dimension_in_result(const TracedGraph& graph, NodeNumber result,
                                               std::size_t dimension, std::size_t rank) {
  if (sums_over(graph, result, dimension)) return std::nullopt;
  if (graph[result].tensor.value().shape.size() == rank) return dimension;
  std::size_t kept = 0;
  for (std::size_t earlier = 0; earlier < dimension; ++earlier)
    kept += sums_over(graph, result, earlier) ? 0 : 1;
  return kept;
}

Step step_of(const TracedGraph& graph, const Group& group) {
  const auto is_read_outside = [&](NodeNumber node) {
    return std::ranges::any_of(graph.users_of(node),
                               [&](NodeNumber user) { return !group.nodes.contains(user); });
  };
  Step step;
  for (const NodeNumber node : group.nodes) {
    // A view as another type has the same name, and no size.
    Call call{node, graph.op(node).is(trait::reshapes) && has_argument(graph[node], 1, "size")};
    for (const NodeNumber source : graph[node].sources) {
      if (!group.nodes.contains(source)) {
        if (std::ranges::count(step.inputs, source) == 0) step.inputs.push_back(source);
      } else if (graph.users_of(source).back() == node && !is_read_outside(source)) {
        call.dropped.push_back(source);
      }
    }
    step.calls.push_back(call);
    if (is_read_outside(node)) step.results.push_back(node);
  }
  for (const std::size_t dimension : group.dimensions) {
    Axis& axis = step.axes.emplace_back(Axis{dimension});
    for (const NodeNumber result : step.results) {
      axis.in_results.push_back(dimension_in_result(graph, result, dimension, group.domain->shape.size()));
    }
  }
  return step;
}

}  // namespace

std::vector<Step> divide_into_steps(const TracedGraph& graph) {
  std::vector<Step> steps;
  for (const Group& group : group_nodes(graph)) steps.push_back(step_of(graph, group));
  return steps;
}

std::optional<Slices> choose_slices(std::span<const std::int64_t> shape,
                                    std::span<const std::size_t> dimensions) {
  const std::int64_t values = std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies{});
  const std::int64_t wanted = std::min(most_slices, values / fewest_values_in_slice);
  if (wanted < 2 || dimensions.empty() || std::ranges::max(dimensions) >= shape.size()) return std::nullopt;
  const auto count_along = [&](std::size_t dimension) { return std::min(shape[dimension], wanted); };
  // The first of the greatest, which is the outermost that is long enough.
  Slices slices{*std::ranges::max_element(dimensions, {}, count_along)};
  const std::int64_t count = count_along(slices.dimension);
  for (std::int64_t index = 0; index <= count; ++index) {
    slices.bounds.push_back(shape[slices.dimension] * index / count);
  }
  return slices;
}

}  // namespace comet::compiled
