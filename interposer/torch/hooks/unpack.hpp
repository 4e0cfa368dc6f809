// The hook that autograd calls when it needs a saved tensor, and the tap's own ways of reading one.
#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "interposer/torch/graph/autograd.hpp"
#include "interposer/torch/hooks/saved.hpp"

namespace comet::pytorch {

Object unpack(Saved& saved);
/// For a recipe's source, which the core follows.
Object read_as_node(Saved& saved);

/// What the pack hook returned for each tensor in a field of a built-in node. Before PyTorch 2.10 this runs
/// the unpack hook, so that must be known to be ours.
std::vector<Object> packed_in(const Object& node, const NodeClass::Field& field);
/// The same for every field, each with its name.
std::vector<std::pair<std::string_view, Object>> contents_of(const Object& node, const NodeClass& node_class);

/// While it lives, this thread's reads count as their nodes' own, and the given tensors stand in for saved
/// ones. It is for a probe that runs a node again.
class StandIns {
 public:
  explicit StandIns(std::vector<std::pair<const Saved*, Object>> tensors = {});
  ~StandIns();
  StandIns(const StandIns&) = delete;
  StandIns& operator=(const StandIns&) = delete;

  /// Empty if it has none.
  [[nodiscard]] Object find(const Saved& saved) const;

 private:
  std::vector<std::pair<const Saved*, Object>> tensors_;
  const StandIns* outer_;
};

/// A custom function's `ctx.saved_tensors`, which `read(context)` gives as PyTorch does: under hooks, as new
/// tensors without the type and attributes of those that were saved. This puts the originals back.
std::vector<Object> saved_tensors(const Object& read, const Object& context);

}  // namespace comet::pytorch
