// Tells which places the error in a gradient came from.
#pragma once

#include <cstdint>
#include <map>
#include <unordered_map>

#include "policy/place.hpp"

namespace comet {

/// A probe carries the sum of all places' errors through the graph in one pass. Errors are independent, so
/// their energies add; and the mix that enters a node is taken to leave it in the same proportions. The total
/// at each parameter is thus measured, and only its division among the places is modelled.
class NoiseFlow {
 public:
  using NodeId = std::uint64_t;
  using Mix = std::map<PlaceId, double>;

  /// Perturbing `place` added this much squared error to the gradient that flows into `target`.
  void inject(PlaceId place, NodeId target, double energy) { mixes_[target][place] += energy; }

  /// The error that entered `source` added this much.
  void carry(NodeId source, NodeId target, double energy) {
    const Mix& from = mixes_[source];
    double total = 0;
    for (const auto& [place, part] : from) total += part;
    if (!(total > 0)) return;
    Mix& to = mixes_[target];
    for (const auto& [place, part] : from) to[place] += energy * (part / total);
  }

  /// The node has run: what entered it is no longer needed.
  Mix take(NodeId node) {
    auto entry = mixes_.extract(node);
    return entry ? std::move(entry.mapped()) : Mix{};
  }

  /// What has entered it so far.
  const Mix& peek(NodeId node) { return mixes_[node]; }

 private:
  std::unordered_map<NodeId, Mix> mixes_;
};

}  // namespace comet
