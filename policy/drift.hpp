// Notices, between samples, that the tensors of a place are no longer like those that were sampled.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <unordered_map>

#include "codec/statistics.hpp"
#include "policy/place.hpp"
#include "policy/schedule.hpp"

namespace comet {

class Drift {
 public:
  /// Counts a tensor of this place, and returns whether it is one of the few that are measured.
  bool is_due(PlaceId place) {
    Watch& watch = watches_[place];
    if (++watch.tensors < watch.due) return false;
    watch.due = watch.tensors + std::clamp(watch.tensors / 8, shortest_gap, longest_gap);
    return true;
  }

  void note(PlaceId place, const Statistics& values) {
    if (values.count == 0) return;
    const auto count = static_cast<double>(values.count);
    const Look now{values.sum_squares / count, static_cast<double>(values.non_zero) / count};
    Watch& watch = watches_[place];
    if (!watch.sampled) watch.sampled = now;
    watch.drifted = differ(now.mean_square, watch.sampled->mean_square, factor * factor) ||
                    differ(now.density, watch.sampled->density, factor);
  }

  /// One of the place's next tensors becomes the one to compare with. Places take turns, so that no one step
  /// has them all to measure.
  void sampled(PlaceId place) {
    Watch& watch = watches_[place];
    watch = {.tensors = watch.tensors, .due = watch.tensors + 1 + turn_++ % shortest_gap};
  }

  [[nodiscard]] bool calls_for_sample(const Presence& present) const {
    double all = 0;
    double drifted = 0;
    for (const auto& [place, bytes] : present) {
      const auto watch = watches_.find(place);
      all += static_cast<double>(bytes);
      if (watch != watches_.end() && watch->second.drifted) drifted += static_cast<double>(bytes);
    }
    return drifted > share * all;
  }

  void forget(PlaceId place) { watches_.erase(place); }

 private:
  // A place has drifted when its RMS, or its share of non-zero values, has changed by this factor.
  static constexpr double factor = 2;
  // Of the saved bytes. A transformer's queries and keys, which drift most, are about twice this.
  static constexpr double share = 0.04;
  static constexpr std::uint64_t shortest_gap = 4, longest_gap = 64;

  struct Look {
    double mean_square = 0, density = 0;
  };
  struct Watch {
    std::uint64_t tensors = 0, due = 0;
    std::optional<Look> sampled;
    bool drifted = false;
  };

  static bool differ(double a, double b, double by) { return a > by * b || b > by * a; }

  std::unordered_map<PlaceId, Watch> watches_;
  std::uint64_t turn_ = 0;
};

}  // namespace comet
