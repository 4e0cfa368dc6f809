#include "policy/graph/blocks.hpp"

#include <algorithm>

namespace comet {
namespace {

// A low-rank adapter is only one layer longer than the layer that it is added to.
constexpr std::uint32_t fewest_skipped_layers = 2;
// Backward holds all that a block saved. The longest usual one, an inverted bottleneck with a gate, has this
// many, normalisations included.
constexpr std::uint32_t most_layers = 8;

}  // namespace

BlockPosition position_of(const Graph& graph, const Node& node) {
  BlockPosition position;
  std::uint32_t least_depth = UINT32_MAX;
  for (const Input& input : node.inputs) {
    if (input.kind == Input::Kind::leaf) least_depth = 0;
    const Node* source = graph.find(input);
    // What no layer leads to is a weight, or a function of weights.
    if (source == nullptr || source->block.depth == 0) continue;
    least_depth = std::min(least_depth, source->block.depth);
    position.depth = std::max(position.depth, source->block.depth);
    position.layers = std::max(position.layers, source->block.layers);
  }
  const bool joins_skip = node.op->is(trait::adds) && least_depth < position.depth &&
                          position.depth - least_depth >= fewest_skipped_layers;
  if (node.op->is(trait::layer)) {
    ++position.depth;
    ++position.layers;
  }
  position.is_block_input = joins_skip || position.layers > most_layers;
  // What no recipe can make is stored in any case.
  if (position.is_block_input || node.op->replay.empty()) position.layers = 0;
  return position;
}

}  // namespace comet
