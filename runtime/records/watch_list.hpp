// Which tensors are worth asking about: has the program let go of them yet?
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "runtime/records/record.hpp"

namespace comet {

/// Most tensors are let go of within a few operators, and some never. So the newest are asked about every
/// time and the others in turn, and the cost of asking does not grow with their number.
class WatchList {
 public:
  static constexpr std::size_t newest = 10;
  static constexpr std::size_t in_turn = 4;
  static constexpr std::size_t most_due = newest + in_turn;

  void add(const Record& record) {
    const auto position = first_from(record.id);
    if (position == watched_.end() || *position != &record) watched_.insert(position, &record);
  }

  void remove(const Record& record) noexcept {
    const auto position = first_from(record.id);
    if (position != watched_.end() && *position == &record) watched_.erase(position);
  }

  /// Calls `visit` with at most `most` records, which is more than `in_turn`: the newest first.
  template <class Visit>
  void visit_due(std::size_t most, Visit visit) {
    const std::size_t recent_count = std::min(most - in_turn, watched_.size());
    const auto first_recent = watched_.cend() - static_cast<std::ptrdiff_t>(recent_count);
    for (auto recent = watched_.cend(); recent != first_recent;) visit(**--recent);
    if (first_recent == watched_.begin()) return;
    auto older = first_from(last_in_turn_ + 1);
    if (older >= first_recent) older = watched_.begin();
    for (std::size_t count = 0; count < in_turn && older != first_recent; ++count, ++older) {
      last_in_turn_ = (*older)->id;
      visit(**older);
    }
  }

 private:
  [[nodiscard]] std::vector<const Record*>::const_iterator first_from(TensorId tensor) const {
    return std::ranges::lower_bound(watched_, tensor, {}, &Record::id);
  }

  std::vector<const Record*> watched_;  ///< Oldest first.
  TensorId last_in_turn_ = 0;
};

}  // namespace comet
