#include "runtime/host/extents.hpp"

#include <iterator>

namespace comet {

Extents::Extents(std::size_t capacity) {
  ranges_[0].size = capacity;
  free_.emplace(capacity, 0);
}

std::optional<Extent> Extents::take(std::size_t size) {
  const auto fit = free_.lower_bound({size, 0});
  if (fit == free_.end()) return std::nullopt;
  const auto [room, offset] = *fit;
  if (room > size) {
    BySize rest{{room - size, offset + size}};
    ranges_[offset + size].size = room - size;
    free_.merge(rest);
  }
  Range& range = ranges_.at(offset);
  range.size = size;
  range.parked = free_.extract(fit);
  return Extent{offset, size};
}

Extent Extents::give_back(std::size_t offset) noexcept {
  auto range = ranges_.find(offset);
  const Extent given{offset, range->second.size};
  auto entry = std::move(range->second.parked);
  if (const auto next = std::next(range); next != ranges_.end() && !next->second.parked) {
    free_.erase({next->second.size, next->first});
    range->second.size += next->second.size;
    ranges_.erase(next);
  }
  if (range != ranges_.begin() && !std::prev(range)->second.parked) {
    const auto before = std::prev(range);
    free_.erase({before->second.size, before->first});
    before->second.size += range->second.size;
    ranges_.erase(range);
    range = before;
  }
  entry.value() = {range->second.size, range->first};
  free_.insert(std::move(entry));
  return given;
}

}  // namespace comet
