// The buffers that are to be brought back once the program has reached some site.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>

#include "runtime/graph/layer_position.hpp"

namespace comet {

/// The tap's name for a buffer.
using BufferId = std::uint64_t;

class Prefetches {
 public:
  /// `scheduled` is kept with the buffer, and says after which site it is due.
  void schedule(BufferId buffer, std::optional<Site>& scheduled, Site after) {
    cancel(buffer, scheduled);
    scheduled = after;
    buffers_.emplace(after, buffer);
  }

  void cancel(BufferId buffer, std::optional<Site>& scheduled) {
    const std::optional<Site> site = std::exchange(scheduled, std::nullopt);
    if (!site) return;
    const auto [first, last] = buffers_.equal_range(*site);
    const auto own = std::find_if(first, last, [&](const auto& each) { return each.second == buffer; });
    if (own != last) buffers_.erase(own);
  }

  std::optional<BufferId> take(Site reached) {
    const auto due = buffers_.extract(reached);
    return due ? std::optional(due.mapped()) : std::nullopt;
  }

 private:
  std::multimap<Site, BufferId> buffers_;
};

}  // namespace comet
