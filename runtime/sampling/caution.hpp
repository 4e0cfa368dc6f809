// Decides when a place that has never been measured can no longer live on its method's first guess.
#pragma once

#include <cstdint>
#include <unordered_map>

#include "policy/policy.hpp"

namespace comet {

class Caution {
 public:
  explicit Caution(Policy& policy) : policy_(policy) {}

  void note_measured(PlaceId place) {
    places_[place].is_measured = true;
    policy_.set_cautious(place, false);
  }
  /// Backward has read it, and no sample could tell what its error did.
  void note_unmeasurable(PlaceId place) { policy_.set_cautious(place, !places_[place].is_measured); }
  /// A pass has gone by without measuring it, but the next one may.
  void note_passed_over(PlaceId place) {
    if (++places_[place].passed_over > patience) note_unmeasurable(place);
  }
  void forget(PlaceId place) {
    if (places_.erase(place) > 0) policy_.set_cautious(place, false);
  }

 private:
  /// Caution takes memory that the first step did not need, so a pipeline's stages get time to take turns.
  static constexpr std::uint64_t patience = 8;

  struct History {
    bool is_measured = false;
    std::uint64_t passed_over = 0;
  };

  Policy& policy_;
  std::unordered_map<PlaceId, History> places_;
};

}  // namespace comet
