// Notices, from what the encoder finds in each tensor, that a place is no longer as it was when sampled.
//
// A mild change of many places brings the next sample forward. A place that *leaves its range* is stored
// tightly until a sample has measured it again.
#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "codec/statistics.hpp"
#include "policy/place.hpp"
#include "policy/sample.hpp"
#include "policy/schedule.hpp"

namespace comet {

class Drift {
 public:
  /// `note` can do without a largest magnitude that is no more than this.
  [[nodiscard]] float largest_expected(PlaceId place) const;
  /// Returns whether the place's margin has grown. With no `readers`, it never does.
  bool note(PlaceId place, const Magnitudes& tensor, std::span<const Reader> readers);
  /// How many times finer than its measured bound a place is to be stored: 1 while it is within its range.
  [[nodiscard]] double margin(PlaceId place) const {
    return place < watches_.size() ? watches_[place].margin : 1;
  }
  /// For a place whose bound depends on the values of another.
  void raise_margin(PlaceId place, double margin);

  /// As each backward pass starts. Returns whether enough has drifted for the next sample to come sooner.
  bool review(const Presence& present);
  /// Whether one of these places has left its range since its last sample was taken.
  [[nodiscard]] bool awaits_sample(const Presence& present) const;
  /// Backward pass number `pass` has been sampled.
  void note_sample(const Presence& present, std::uint64_t pass);
  /// That sample has been read, perhaps some passes later. `learnt` is null if it has set no bound.
  /// A provisional one had a place whose noise hid that of the others, so margins stay for another sample.
  void end_sample(const Presence& present, std::uint64_t pass, const Sample* learnt,
                  bool is_provisional = false);
  void forget(PlaceId place);

 private:
  /// The extremes of some tensors' magnitudes. Zero stands for unknown.
  struct Range {
    Magnitudes most;
    float least_typical = std::numeric_limits<float>::infinity();

    void add(const Magnitudes& tensor);
    void add(const Range& other);
  };

  struct Watch {
    Range measured;  ///< For which the place's bound holds.
    Range last_step, this_step;
    bool has_been_sampled = false;
    float margin = 1;
    float largest_outside = 0;           ///< Since the last sample.
    std::uint64_t answering_sample = 0;  ///< The pass whose sample began after the margin last grew.
  };

  Watch& watch_of(PlaceId place);

  std::vector<Watch> watches_;  ///< By place.
};

}  // namespace comet
