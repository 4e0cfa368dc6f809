#include "interposer/torch/sampling/pass_graph.hpp"

#include <algorithm>
#include <stdexcept>

#include "interposer/torch/graph/autograd.hpp"
#include "interposer/torch/hooks/saved.hpp"
#include "interposer/torch/hooks/tap.hpp"
#include "interposer/torch/sampling/tensors.hpp"
#include "policy/probe/parameters.hpp"

namespace comet::pytorch {
namespace {

/// By autograd's number of each node that holds a followed tensor: the first of its tensors' places.
std::unordered_map<NodeNumber, PlaceId> places_of_saved_tensors() {
  std::unordered_map<NodeNumber, PlaceId> places;
  const Core::Locked core(tap().core);
  for (const Saved* saved : Storage::all_views()) {
    const Handle handle = saved->save.handle;
    const Record& record = core.runtime().records().at(handle.tensor);
    // A small tensor has a label only in some steps, and a parameter's name must be the same in all.
    const bool is_small = record.size < tap().core.settings().min_tensor_size;
    const Reader* label = is_small ? nullptr : record.label_of(handle.reader);
    PlaceId& first = places.try_emplace(saved->node, nowhere).first->second;
    if (label != nullptr && (first == nowhere || label->place < first)) first = label->place;
  }
  return places;
}

}  // namespace

void PassGraph::fill(std::span<const Object> roots) {
  walk(
      roots, [&](NodeNumber number) { return graph_.find(number) == nullptr; },
      [&](const Reached& reached, const Node& node) {
        graph_.add(reached.number, node);
        nodes_.push_back(reached.number);
      },
      [&](const Object& target, std::uint32_t result) { return identify(target, result); });
  std::ranges::stable_sort(nodes_, {}, [&](NodeNumber number) { return autograd_numbers_[number]; });
}

Input PassGraph::identify(const Object& target, std::uint32_t result) {
  Input input = input_from(target, result);
  if (input.kind == Input::Kind::constant) return input;
  const auto [known, is_new] = numbers_.try_emplace(target.get(), objects_.size());
  if (is_new) {
    objects_.push_back(target);  // A node keeps its Python object only while that is held.
    autograd_numbers_.push_back(input.node);
    if (input.kind != Input::Kind::node) leaves_.push_back(known->second);
  }
  input.node = known->second;
  return input;
}

const Node& PassGraph::node(NodeNumber number) const {
  const Node* found = graph_.find(number);
  if (found == nullptr) throw std::logic_error("a node is not in the sampled pass");
  return *found;
}

std::optional<NodeNumber> PassGraph::find(const Object& node) const {
  const auto found = numbers_.find(node.get());
  return found == numbers_.end() ? std::nullopt : std::optional(found->second);
}

void PassGraph::find_places() {
  const auto places = places_of_saved_tensors();
  std::vector<PlacedNode> placed;
  placed.reserve(nodes_.size());
  for (const NodeNumber number : nodes_) {
    const auto found = places.find(autograd_numbers_[number]);
    if (found != places.end()) places_[number] = found->second;
    placed.push_back({number, found == places.end() ? nowhere : found->second});
  }
  std::map<NodeNumber, std::uint64_t> sizes;
  for (const NodeNumber leaf : leaves_) sizes[leaf] = count_of(object(leaf).attr("variable"_name));
  names_ = name_parameters(graph_, placed, sizes);
}

std::uint64_t PassGraph::name_of(const Input& leaf) const {
  const auto found = names_.find(leaf.node);
  return found == names_.end() ? leaf.node : found->second;
}

}  // namespace comet::pytorch
