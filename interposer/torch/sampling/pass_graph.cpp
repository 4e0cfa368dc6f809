#include "interposer/torch/sampling/pass_graph.hpp"

#include <algorithm>
#include <stdexcept>

#include "interposer/torch/graph/autograd.hpp"
#include "interposer/torch/hooks/saved.hpp"
#include "interposer/torch/hooks/tap.hpp"
#include "interposer/torch/pass_request.hpp"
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

PassGraph::Part PassGraph::fill(std::span<const Object> roots, bool is_nested) {
  Part part;
  walk(
      roots, [&](NodeNumber number) { return graph_.find(number) == nullptr; },
      [&](const Reached& reached, const Node& node) {
        graph_.add(reached.number, node);
        part.nodes.push_back(reached.number);
      },
      [&](const Object& target, std::uint32_t result) {
        return identify(target, result, is_nested ? &part.ends : nullptr);
      });
  std::ranges::stable_sort(part.nodes, {}, [&](NodeNumber number) { return autograd_numbers_[number]; });
  return part;
}

void PassGraph::release(const Part& part) {
  for (const auto* numbers : {&part.nodes, &part.ends}) {
    for (const NodeNumber number : *numbers) numbers_.erase(std::exchange(objects_[number], {}).get());
  }
}

Input PassGraph::identify(const Object& target, std::uint32_t result, std::vector<NodeNumber>* ends) {
  Input input = input_from(target, result);
  if (input.kind == Input::Kind::constant) return input;
  const auto [known, is_new] = numbers_.try_emplace(target.get(), objects_.size());
  const NodeNumber number = known->second;
  if (is_new) {
    objects_.push_back(target);  // A node keeps its Python object only while that is held.
    autograd_numbers_.push_back(input.node);
    if (ends != nullptr && input.kind == Input::Kind::leaf) {
      graph_.add(number, {.is_custom = true});
      ends->push_back(number);
    } else if (input.kind != Input::Kind::node) {
      leaves_.push_back(number);
    }
  }
  return {graph_.find(number) != nullptr ? Input::Kind::node : input.kind, number, input.result};
}

std::set<NodeNumber> PassGraph::find_all(std::span<const Object> outputs) const {
  std::set<NodeNumber> found;
  std::set<PyObject*> tensors;
  for (const Object& output : outputs) {
    if (const auto number = find(node_of(output))) found.insert(*number);
    tensors.insert(output.get());
  }
  for (const NodeNumber leaf : leaves_) {
    if (tensors.contains(object(leaf).attr("variable"_name).get())) found.insert(leaf);
  }
  return found;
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

void PassGraph::find_places(std::span<const NodeNumber> nodes) {
  const auto places = places_of_saved_tensors();
  std::vector<PlacedNode> placed;
  placed.reserve(nodes.size());
  for (const NodeNumber number : nodes) {
    const auto found = places.find(autograd_numbers_[number]);
    if (found != places.end()) places_[number] = found->second;
    placed.push_back({number, found == places.end() ? nowhere : found->second});
  }
  std::map<NodeNumber, std::uint64_t> sizes;
  for (const NodeNumber leaf : leaves_) sizes[leaf] = count_of(object(leaf).attr("variable"_name));
  for (auto [leaf, name] : name_parameters(graph_, placed, sizes)) {
    if (names_.contains(leaf)) continue;
    while (!names_in_use_.insert(name).second) ++name;  // Two nested passes may run the same lines.
    names_[leaf] = name;
  }
}

std::set<PlaceId> PassGraph::places_read_by(const std::set<NodeNumber>& nodes) const {
  std::set<NodeNumber> savers{0};  // What a compiled graph stores has no node.
  for (const NodeNumber number : nodes) savers.insert(autograd_numbers_[number]);
  std::set<PlaceId> places;
  const Core::Locked core(tap().core);
  for (const Saved* saved : Storage::all_views()) {
    const Choice& choice = core.runtime().records().at(saved->save.handle.tensor).choice;
    if (choice.probe && savers.contains(saved->node)) places.insert(choice.place);
  }
  return places;
}

std::uint64_t PassGraph::name_of(const Input& leaf) const {
  const auto found = names_.find(leaf.node);
  return found == names_.end() ? leaf.node : found->second;
}

}  // namespace comet::pytorch
