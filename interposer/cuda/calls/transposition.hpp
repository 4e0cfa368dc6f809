// A transposed convolution calls cuDNN's BackwardData in its forward pass, and Forward in its backward pass.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <tuple>

#include "interposer/cuda/calls/operation.hpp"

namespace comet::tap {

/// A layer's forward pass comes first. So it is transposed if its weights first meet BackwardData. Not
/// thread-safe.
class Transposition {
 public:
  /// Gives a transposed convolution's call the direction, and its operands the meanings, that they have to
  /// the layer.
  void orient(Operation& operation);
  /// The program has freed this allocation.
  void forget(Address address);

 private:
  /// An address, and the channels of what cuDNN calls x and y.
  using Key = std::tuple<Address, std::int64_t, std::int64_t>;

  [[nodiscard]] bool is_transposed(const Operation& convolution);

  std::map<Key, bool> by_weights_;
  std::set<Key> inputs_;  ///< Of transposed layers, by which the call for their weights' gradient is known.
  std::set<Address> in_graphs_;  ///< A fused graph may be a convolution's forward pass.
};

}  // namespace comet::tap
