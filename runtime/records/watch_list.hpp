// Which tensors are worth asking about: has the program let go of them yet?
#pragma once

#include <cstddef>
#include <cstdint>
#include <set>
#include <span>

namespace comet {

using TensorId = std::uint64_t;

/// Most tensors are let go of within a few operators, and some never. So the newest are asked about every
/// time and the others in turn, and the cost of asking does not grow with their number.
class WatchList {
 public:
  static constexpr std::size_t newest = 10;
  static constexpr std::size_t in_turn = 4;
  static constexpr std::size_t most_due = newest + in_turn;

  void add(TensorId tensor) { watched_.insert(tensor); }
  void remove(TensorId tensor) { watched_.erase(tensor); }

  /// Returns how many it wrote. `out` holds more than `in_turn`.
  std::size_t due(std::span<TensorId> out) {
    std::size_t count = 0;
    auto recent = watched_.end();
    while (count < out.size() - in_turn && recent != watched_.begin()) out[count++] = *--recent;
    if (recent == watched_.begin()) return count;
    auto next = watched_.upper_bound(cursor_);
    if (next == watched_.end() || *next >= *recent) next = watched_.begin();
    for (; count < out.size() && next != recent; ++next) out[count++] = cursor_ = *next;
    return count;
  }

 private:
  std::set<TensorId> watched_;
  TensorId cursor_ = 0;
};

}  // namespace comet
