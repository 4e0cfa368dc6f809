#include "policy/drift.hpp"

#include <algorithm>
#include <utility>

namespace comet {
namespace {

constexpr float never = std::numeric_limits<float>::infinity();

// A place has drifted when its typical magnitude has changed by this factor, either way.
constexpr float drift_factor = 2;
// Of the saved bytes. A transformer's queries and keys, which drift most, are about twice this.
constexpr double drift_share = 0.04;

// The factors by which a place leaves its range. The largest value of a heavy tail doubles by chance.
constexpr float outlier_factor = 4;
constexpr float offset_factor = 2;  // From a mean of zero to one of three deviations.
constexpr float growth_factor = 4;
constexpr float attention_growth_factor = 2.5;  // Its logits grow as the square.

// A margin is this much more than the excess calls for, and is raised only once that has been used up.
constexpr float headroom = 2;

/// 1 where either is unknown.
float growth_of(float now, float before) { return now > 0 && before > 0 ? now / before : 1; }

/// Bounds are relative, so the growth of a whole tensor is nothing to a reader that is linear in it, or that
/// divides by its size. Batch norm's input may have grown by a different offset in each channel.
float tolerated_growth(Role role) {
  switch (role) {
    case Role::convolution:
    case Role::linear:
    case Role::product:
    case Role::layer_norm:
    case Role::interval:
    case Role::shape:
      return never;
    case Role::attention:
      return attention_growth_factor;
    default:
      return growth_factor;
  }
}

/// By how much the error that readers see may have outgrown the one that was measured. 0 within the range.
float excess_of(const Magnitudes& tensor, const Magnitudes& measured, std::span<const Reader> readers) {
  const float growth = growth_of(tensor.typical, measured.typical);
  const float peak_growth = growth_of(tensor.largest, measured.largest);
  const auto beyond = [](float factor, float limit) { return factor > limit ? factor : 0; };
  const float reshaping = std::max(beyond(peak_growth / std::max(growth, 1.0F), outlier_factor),
                                   beyond(growth_of(tensor.offset, measured.offset), offset_factor));
  float excess = 0;
  for (const Reader& reader : readers) {
    const float tolerated = tolerated_growth(reader.role);
    const float own = std::max(
        {reshaping, beyond(growth, tolerated), beyond(peak_growth, std::max(tolerated, outlier_factor))});
    excess = std::max(excess, reader.role == Role::attention ? own * own : own);
  }
  return excess;
}

}  // namespace

void Drift::Range::add(const Magnitudes& tensor) {
  most = {std::max(most.largest, tensor.largest), std::max(most.typical, tensor.typical),
          std::max(most.offset, tensor.offset)};
  if (tensor.typical > 0) least_typical = std::min(least_typical, tensor.typical);
}

void Drift::Range::add(const Range& other) {
  add(other.most);
  least_typical = std::min(least_typical, other.least_typical);
}

Drift::Watch& Drift::watch_of(PlaceId place) {
  if (place >= watches_.size()) watches_.resize(std::size_t{place} + 1);
  return watches_[place];
}

float Drift::largest_expected(PlaceId place) const {
  if (place >= watches_.size() || !(watches_[place].measured.most.largest > 0)) return never;
  const Watch& watch = watches_[place];
  return std::max(outlier_factor * watch.measured.most.largest, headroom * watch.largest_outside);
}

bool Drift::note(PlaceId place, const Magnitudes& tensor, std::span<const Reader> readers) {
  const bool is_unexpected = tensor.largest > largest_expected(place);
  Watch& watch = watch_of(place);
  watch.this_step.add(tensor);
  if (is_unexpected) watch.largest_outside = tensor.largest;
  const float excess = excess_of(tensor, watch.measured.most, readers);
  if (excess <= watch.margin) return false;
  raise_margin(place, headroom * excess);
  return true;
}

void Drift::raise_margin(PlaceId place, double margin) {
  Watch& watch = watch_of(place);
  if (margin <= watch.margin) return;
  watch.margin = static_cast<float>(margin);
  watch.answering_sample = 0;
}

bool Drift::review(const Presence& present) {
  double all = 0;
  double drifted = 0;
  for (const auto& [place, bytes] : present) {
    Watch& watch = watch_of(place);
    const Range& now = watch.last_step = std::exchange(watch.this_step, {});
    // A GPU's findings come too late for a first sample, and a place that is stored exactly has none.
    if (watch.has_been_sampled && watch.measured.most.typical == 0) watch.measured.add(now);
    const Range& before = watch.measured;
    all += static_cast<double>(bytes);
    if (before.most.typical > 0 && (now.most.typical > drift_factor * before.most.typical ||
                                    now.least_typical * drift_factor < before.least_typical)) {
      drifted += static_cast<double>(bytes);
    }
  }
  return drifted > drift_share * all;
}

bool Drift::awaits_sample(const Presence& present) const {
  return std::ranges::any_of(present, [&](const auto& each) {
    return margin(each.first) > 1 && watches_[each.first].answering_sample == 0;
  });
}

void Drift::note_sample(const Presence& present, std::uint64_t pass) {
  for (const auto& [place, bytes] : present) {
    Watch& watch = watch_of(place);
    if (watch.margin > 1 && watch.answering_sample == 0) watch.answering_sample = pass;
  }
}

void Drift::end_sample(const Presence& present, std::uint64_t pass, const Sample* learnt,
                       bool is_provisional) {
  for (const auto& [place, bytes] : present) {
    Watch& watch = watch_of(place);
    if (watch.margin > 1 && watch.answering_sample != pass) continue;  // It began too early.
    watch.answering_sample = 0;
    if (learnt == nullptr) continue;
    Range range = watch.last_step;
    if (const auto probed = learnt->places.find(place); probed != learnt->places.end()) {
      range.add(Magnitudes{.largest = static_cast<float>(probed->second.largest)});
    } else if (std::ranges::count(learnt->layers, place, &LayerSample::place) == 0) {
      continue;
    }
    // A bound that has not risen still holds for what it was measured on before. But a place that has
    // departed and is now stored exactly has yet to show its new magnitudes, which must not be held against
    // the old.
    if (watch.margin > 1 && range.most.typical == 0)
      watch.measured = {.most = {.largest = watch.measured.most.largest}};
    if (learnt->only_tightens) range.add(watch.measured);
    watch = {.measured = range,
             .this_step = watch.this_step,
             .has_been_sampled = true,
             .margin = is_provisional ? watch.margin : 1};
  }
}

void Drift::forget(PlaceId place) {
  if (place < watches_.size()) watches_[place] = {};
}

}  // namespace comet
