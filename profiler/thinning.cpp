#include "profiler/thinning.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <span>
#include <unordered_map>
#include <unordered_set>

namespace comet {
namespace {

void bound_places(std::vector<PlaceEvent>& places) {
  if (places.size() <= max_places) return;
  std::ranges::stable_sort(places, std::greater{}, &PlaceEvent::stored_bytes);
  const std::size_t kept = max_places - reason_count - 1;
  std::map<std::optional<Reason>, PlaceEvent> others;
  for (std::size_t i = kept; i < places.size(); ++i) add_to(others[places[i].reason], places[i]);
  places.resize(kept);
  std::ranges::sort(places, {}, &PlaceEvent::id);
  std::uint32_t id = std::numeric_limits<std::uint32_t>::max();
  for (auto& [reason, sum] : others) {
    sum.id = id--;
    sum.module = other_places;
    sum.reason = reason;
    places.push_back(std::move(sum));
  }
}

void bound_timeline(std::vector<Moment>& timeline) {
  if (timeline.size() <= max_moments) return;
  struct Life {
    std::uint64_t tensor = 0, bytes = 0, moments = 0;
  };
  std::unordered_map<std::uint64_t, Life> by_tensor;
  for (const Moment& moment : timeline) {
    Life& life = by_tensor[moment.tensor];
    life = {moment.tensor, std::max(life.bytes, moment.bytes), life.moments + 1};
  }
  std::vector<Life> lives;
  lives.reserve(by_tensor.size());
  for (const auto& entry : by_tensor) lives.push_back(entry.second);
  // Ties go by a hash of the id, which spreads a stack of equal layers over the whole step.
  std::ranges::sort(lives, std::greater{},
                    [](const Life& life) { return std::pair(life.bytes, life.tensor * 0x9e3779b97f4a7c15); });

  const std::unordered_set<const Moment*> landmarks{
      &timeline.front(), &timeline.back(), &*std::ranges::max_element(timeline, {}, &Moment::plain_bytes),
      &*std::ranges::max_element(timeline, {}, &Moment::held_bytes),
      std::to_address(std::ranges::find(timeline, Moment::Kind::backward, &Moment::kind))};
  std::size_t room = max_moments - landmarks.size();
  std::unordered_set<std::uint64_t> kept;
  for (const Life& life : lives) {
    if (life.moments > room) continue;
    room -= life.moments;
    kept.insert(life.tensor);
  }
  std::vector<Moment> shorter;
  for (const Moment& moment : timeline) {
    if (kept.contains(moment.tensor) || landmarks.contains(&moment)) shorter.push_back(moment);
  }
  timeline = std::move(shorter);
}

}  // namespace

void add_to(PlaceEvent& sum, const PlaceEvent& place) {
  sum.tensors += place.tensors;
  sum.saved_bytes += place.saved_bytes;
  sum.stored_bytes += place.stored_bytes;
  sum.encode_seconds += place.encode_seconds;
  sum.decode_seconds += place.decode_seconds;
  if (place.estimated_bytes) sum.estimated_bytes = sum.estimated_bytes.value_or(0) + *place.estimated_bytes;
  if (place.noise_share) sum.noise_share = sum.noise_share.value_or(0) + *place.noise_share;
}

std::vector<Footprint> bounded(std::vector<Footprint> course) {
  if (course.size() <= max_footprints) return course;
  constexpr std::size_t stretches = max_footprints / 2;
  std::vector<Footprint> shorter;
  for (std::size_t index = 0; index < stretches; ++index) {
    const std::span stretch(course.data() + index * course.size() / stretches,
                            course.data() + (index + 1) * course.size() / stretches);
    const auto highest = std::ranges::max_element(stretch, {}, &Footprint::total);
    const auto highest_plain = std::ranges::max_element(stretch, {}, &Footprint::plain_total);
    shorter.push_back(*std::min(highest, highest_plain));
    if (highest != highest_plain) shorter.push_back(*std::max(highest, highest_plain));
  }
  return shorter;
}

DetailEvent bounded(DetailEvent detail) {
  bound_places(detail.places);
  bound_timeline(detail.timeline);
  return detail;
}

}  // namespace comet
