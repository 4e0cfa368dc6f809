#include "policy/graph/graph.hpp"

#include <algorithm>

namespace comet {
namespace {

// Autocast's copy of a transposed weight is two nodes from it.
constexpr int most_copies = 4;

}  // namespace

std::optional<Setting> Node::setting(std::string_view name) const {
  if (settings.empty()) return std::nullopt;
  const auto names = split_names(op->settings);
  const auto index = static_cast<std::size_t>(std::ranges::find(names, name) - names.begin());
  return index < settings.size() ? settings[index] : std::nullopt;
}

void Graph::add(NodeNumber number, const Node& node) {
  const std::size_t index = number % capacity_;
  if (index >= slots_.size()) slots_.resize(index + 1);
  slots_[index].node = node;  // A copy reuses the slot's vectors, so a step that repeats allocates nothing.
  slots_[index].number = number;
}

const Node* Graph::find(NodeNumber number) const {
  const std::size_t index = number % capacity_;
  return index < slots_.size() && slots_[index].number == number ? &slots_[index].node : nullptr;
}

Input Graph::origin_of(Input input) const {
  for (int copies = 0; copies < most_copies; ++copies) {
    const Node* node = find(input);
    if (node == nullptr || !node->op->is(trait::rearranges | trait::casts) || node->inputs.empty()) break;
    input = node->inputs.front();
  }
  return input;
}

}  // namespace comet
