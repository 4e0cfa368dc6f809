#include "runtime/peak/attribution.hpp"

#include <algorithm>
#include <utility>

namespace comet {
namespace {

std::int64_t difference(std::uint64_t a, std::uint64_t b) { return static_cast<std::int64_t>(a - b); }
std::uint64_t positive_part(std::int64_t value) {
  return static_cast<std::uint64_t>(std::max<std::int64_t>(value, 0));
}

/// What the gauge's `tensors` holds beside those that have a name.
std::int64_t unnamed(std::uint64_t tensors, const Census& census, const Holdings& saved) {
  return difference(tensors + census.uncounted,
                    census.weights + census.gradients + census.optimizer + saved.held);
}

/// A gradient or a state that is there at either end was there at the peak: as the operator's result, or as
/// the optimizer's input.
Census at_most(const Census& a, const Census& b) {
  return {std::max(a.weights, b.weights), std::max(a.gradients, b.gradients),
          std::max(a.optimizer, b.optimizer), std::max(a.uncounted, b.uncounted)};
}

/// A tensor that has been allocated takes no memory until it is written, nor a mapped file until it is read.
void cut_to(Footprint& footprint, std::uint64_t most) {
  using enum MemoryPart;
  for (const MemoryPart part : {libcomet, working, slack, rest, other_tensors, saved_in_use, saved_stored,
                                saved_restored, gradients, weights, optimizer}) {
    footprint[part] -= std::min(footprint[part], above(footprint.total(), most));
  }
}

}  // namespace

void Attribution::restart(bool begins_step) {
  last_.reset();
  if (begins_step) kept_.reset();
  sample_bytes_ = 0;
}

Footprint Attribution::advance(const Snapshot& now, Actor actor) {
  const Snapshot before = std::exchange(last_, now).value_or(now);
  const std::int64_t unnamed_before = unnamed(before.memory.tensors, before.census, before.saved);
  const std::int64_t unnamed_now = unnamed(now.memory.tensors, now.census, now.saved);
  // A second model may have had no name until now.
  if (kept_) *kept_ -= static_cast<std::int64_t>(above(now.census.weights, before.census.weights));

  const Snapshot& fuller = before.memory.tensors > now.memory.tensors ? before : now;
  const Census census = at_most(before.census, now.census);
  const std::int64_t unnamed_at_peak =
      unnamed(std::max(now.memory.most_tensors, fuller.memory.tensors), census, fuller.saved);
  const std::int64_t kept = std::min(kept_.value_or(unnamed_now), unnamed_at_peak);
  kept_ = std::min(kept_.value_or(unnamed_now), unnamed_now);
  const std::uint64_t at_work = positive_part(unnamed_at_peak - kept);
  const std::uint64_t programs_before = above(positive_part(unnamed_before - kept), sample_bytes_);
  const std::uint64_t own =
      actor == Actor::program ? std::min(sample_bytes_, at_work) : above(at_work, programs_before);
  if (actor == Actor::sampler) sample_bytes_ = above(positive_part(unnamed_now - kept), programs_before);

  using enum MemoryPart;
  Footprint footprint{.plain_saved_bytes = fuller.saved.plain};
  footprint[weights] = census.weights;
  footprint[gradients] = census.gradients;
  footprint[optimizer] = census.optimizer;
  footprint[saved_stored] = fuller.saved.resting;
  footprint[saved_restored] = fuller.restored;
  footprint[saved_in_use] = above(fuller.saved.held, fuller.saved.resting + fuller.restored);
  footprint[working] = at_work - own;
  footprint[libcomet] = own;
  footprint[slack] = fuller.memory.slack;
  footprint[now.memory.has_other_objects ? rest : other_tensors] = positive_part(kept);
  footprint[rest] = above(footprint[rest] + now.memory.rest, census.uncounted + positive_part(-kept));
  cut_to(footprint, now.memory.high_water);
  return footprint;
}

}  // namespace comet
