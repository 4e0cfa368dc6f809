// What a report leaves out, so that its size grows only with the logarithm of a run's length.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "profiler/events.hpp"
#include "profiler/footprint.hpp"

namespace comet {

/// Passes the first `dense` of a series, then ever fewer: about `dense / 5` each time the count grows by e.
class Thinner {
 public:
  explicit Thinner(std::uint64_t dense) : dense_(dense) {}

  bool pass() {
    if (++count_ < next_) return false;
    next_ = count_ + (count_ < dense_ ? 1 : 5 * count_ / dense_);
    return true;
  }

 private:
  std::uint64_t dense_;
  std::uint64_t count_ = 0;
  std::uint64_t next_ = 0;
};

/// An 80-layer Llama has about 1,600 places. Together these keep a detail line near 1 MB.
inline constexpr std::size_t max_places = 2000;
inline constexpr std::size_t max_moments = 8000;
inline constexpr std::size_t max_kernels = 8000;
inline constexpr std::size_t max_kernel_names = 1000;
/// The `module` of the rows that sum up the places beyond `max_places`.
inline constexpr const char* other_places = "(other places)";

/// Adds the counts, bytes and times of `place`.
void add_to(PlaceEvent& sum, const PlaceEvent& place);

/// Of one phase of a step.
inline constexpr std::size_t max_footprints = 160;
/// At most `max_footprints` of them. Each stretch keeps its highest, with libcomet and without.
std::vector<Footprint> bounded(std::vector<Footprint> course);

/// Keeps the largest places and the whole lives of the largest tensors. Byte totals and peaks do not change.
DetailEvent bounded(DetailEvent detail);

}  // namespace comet
