#include "policy/probe/parameters.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <initializer_list>
#include <string_view>

#include "codec/format/dither.hpp"
#include "policy/probe/visits.hpp"

namespace comet {
namespace {

constexpr std::uint64_t most_coordinates = 4096;

std::uint64_t hash_of(std::initializer_list<std::uint64_t> parts) {
  std::uint64_t hash = 1;
  for (const std::uint64_t part : parts) hash = format::mix64(hash) ^ part;
  return format::mix64(hash);
}

bool share_small_factor(std::uint64_t first, std::uint64_t second) {
  constexpr std::array<std::uint64_t, 4> factors{2, 3, 5, 7};
  return std::ranges::any_of(
      factors, [&](std::uint64_t factor) { return first % factor == 0 && second % factor == 0; });
}

PlaceId first_place(std::span<const PlacedNode> nodes) {
  const auto first =
      std::ranges::find_if(nodes, [](const PlacedNode& node) { return node.place != nowhere; });
  return first == nodes.end() ? nowhere : first->place;
}

}  // namespace

std::map<NodeNumber, std::uint64_t> name_parameters(const Graph& graph, std::span<const PlacedNode> nodes,
                                                    const std::map<NodeNumber, std::uint64_t>& sizes) {
  std::map<NodeNumber, std::uint64_t> names;
  std::map<std::uint64_t, std::uint64_t> times_seen;  // A loop may read many parameters at one position.
  PlaceId place = first_place(nodes);
  for (const PlacedNode& placed : nodes) {
    if (placed.place != nowhere) place = placed.place;
    const Node* node = graph.find(placed.number);
    // A weight's transpose is made before its layer's node, whose place it must not miss.
    if (node == nullptr || leaf_behind(graph, {Input::Kind::node, placed.number})) continue;
    const std::uint64_t op = std::hash<std::string_view>{}(node->op->autograd);
    for (std::size_t input = 0; input < node->inputs.size(); ++input) {
      const auto leaf = leaf_behind(graph, node->inputs[input]);
      if (!leaf || names.contains(leaf->node)) continue;
      const std::uint64_t position = hash_of({place, op, input, sizes.at(leaf->node)});
      names[leaf->node] = hash_of({position, times_seen[position]++});
    }
  }
  return names;
}

std::uint64_t coordinate_stride(std::uint64_t size) {
  std::uint64_t stride = size / most_coordinates + 1;
  while (share_small_factor(size, stride)) ++stride;  // Or it would keep to a few columns.
  return stride;
}

}  // namespace comet
