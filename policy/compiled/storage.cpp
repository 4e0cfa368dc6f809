#include "policy/compiled/storage.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <map>
#include <string_view>

#include "policy/compiled/roles.hpp"

namespace comet::compiled {
namespace {

// Under this many values, two calls into Python cost more than they save.
constexpr std::int64_t fewest_values = 1 << 14;
constexpr std::string_view mask_type = "torch.bool";
constexpr std::array<std::string_view, 4> stored_types{"torch.float32", "torch.bfloat16", "torch.float16",
                                                       mask_type};

/// A saved tensor, with no readers if it must stay as it is.
struct Candidate {
  SavedValue saved;
  std::vector<ReadingNode> readers;
};

/// The saved tensors that lie in one storage.
struct Storage {
  NodeNumber base;
  std::vector<Candidate> views;
};

/// What is computed from the batch, and not from weights alone.
NodeSet activations_of(const TracedGraph& forward, const std::set<std::size_t>& weights) {
  const NodeList inputs = forward.placeholders();
  NodeSet batch;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    if (!weights.contains(index) && forward[inputs[index]].tensor) batch.insert(inputs[index]);
  }
  return forward.descendants(batch);
}

NodeSet bases_that_the_script_gets(const GraphPair& graphs) {
  NodeSet bases;
  const std::span results(graphs.forward.output().arguments);
  for (const Argument& result : results.first(std::min(graphs.visible, results.size()))) {
    if (result.node) bases.insert(graphs.forward.base_of(*result.node));
  }
  return bases;
}

std::vector<ReadingNode> readers_if_stored(const GraphPair& graphs, const SavedValue& saved,
                                           const NodeSet& recomputed, const NodeSet& endangered) {
  if (!saved.placeholder || !is_worth_storing(graphs.forward, saved.node)) return {};
  if (endangered.contains(graphs.forward.producer_of(saved.node))) return {};
  const TracedTensor& tensor = *graphs.forward[saved.node].tensor;
  const NodeList& users = graphs.backward.users_of(*saved.placeholder);
  if (users.empty() || !tensor.shape_is_known) return {};
  if (tensor.dtype == mask_type) return {{Role::delicate, users.front()}};  // Exact, in a bit a value.
  auto readers = readers_of(graphs, saved, recomputed);
  if (std::ranges::count(readers, Role::delicate, &ReadingNode::role) != 0) readers.clear();
  return readers;
}

/// The storages of activations that only backward holds, in the order in which they are saved.
std::vector<Storage> saved_storages(const GraphPair& graphs, const std::set<std::size_t>& weights) {
  const TracedGraph& forward = graphs.forward;
  const NodeSet activations = activations_of(forward, weights);
  const NodeSet held = bases_that_the_script_gets(graphs);
  const NodeSet recomputed = recomputed_nodes(graphs.backward);
  const NodeSet endangered = endangered_values(forward);
  std::vector<Storage> storages;
  std::map<NodeNumber, std::size_t> index_of_base;
  for (const SavedValue& saved : graphs.saved_values()) {
    const NodeNumber base = forward.base_of(saved.node);
    if (!activations.contains(saved.node) || held.contains(base)) continue;
    if (!forward.is_call(forward.producer_of(saved.node))) continue;  // An input, or a copy of one.
    const auto [entry, is_new] = index_of_base.emplace(base, storages.size());
    if (is_new) storages.push_back({base, {}});
    storages[entry->second].views.push_back(
        {saved, readers_if_stored(graphs, saved, recomputed, endangered)});
  }
  return storages;
}

/// Whether several views, such as a query, a key and a value, are better stored as their one base.
bool views_fill_base(const TracedGraph& forward, const Storage& storage) {
  const TracedTensor& base = *forward[storage.base].tensor;
  std::int64_t values = 0;
  for (const Candidate& view : storage.views) {
    const TracedTensor& part = *forward[view.saved.node].tensor;
    if (part.dtype != base.dtype || !part.layout_is_known) return false;
    values += part.values();
  }
  return storage.views.size() > 1 && base.layout_is_known && base.storage_values == base.values() &&
         values >= base.values();
}

std::string eager_name(std::string name) {
  constexpr std::string_view suffix = "_backward";
  if (const auto at = name.find(suffix); at != std::string::npos) name.erase(at, suffix.size());
  bool starts_word = true;
  for (char& letter : name) {
    if (starts_word) letter = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
    starts_word = std::isalpha(static_cast<unsigned char>(letter)) == 0;
  }
  std::erase(name, '_');
  return name;
}

StoredTensor store_as(const GraphPair& graphs, NodeNumber node, const std::vector<Candidate>& views) {
  StoredTensor stored{
      .node = node, .producer = graphs.forward.producer_of(node), .needed_at = ~NodeNumber{0}};
  for (const auto& [saved, readers] : views) {
    stored.views.push_back(saved);
    stored.needed_at = std::min(stored.needed_at, graphs.backward.users_of(*saved.placeholder).front());
    for (const ReadingNode& reader : readers) {
      if (std::ranges::count(stored.readers, reader.role, &NamedReader::role) != 0) continue;
      stored.readers.push_back({eager_name(graphs.backward[reader.node].name), reader.role});
    }
  }
  return stored;
}

}  // namespace

bool is_worth_storing(const TracedGraph& graph, NodeNumber node) {
  const auto& tensor = graph[node].tensor;
  const auto& base = graph[graph.base_of(node)].tensor;
  if (!tensor || !base || std::ranges::count(stored_types, tensor->dtype) == 0) return false;
  // An expanded view would be stored at more than the size of its base.
  return tensor->values() >= fewest_values && tensor->values() <= base->values();
}

std::vector<StoredTensor> tensors_to_store(const GraphPair& graphs, const std::set<std::size_t>& weights) {
  std::vector<StoredTensor> stored;
  for (const Storage& storage : saved_storages(graphs, weights)) {
    // One view that stays holds the whole storage.
    if (std::ranges::any_of(storage.views, [](const Candidate& view) { return view.readers.empty(); }))
      continue;
    if (views_fill_base(graphs.forward, storage)) {
      stored.push_back(store_as(graphs, storage.base, storage.views));
      continue;
    }
    for (const Candidate& view : storage.views) stored.push_back(store_as(graphs, view.saved.node, {view}));
  }
  return stored;
}

}  // namespace comet::compiled
