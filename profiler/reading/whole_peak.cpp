#include "profiler/reading/whole_peak.hpp"

#include <algorithm>
#include <utility>

#include "profiler/units.hpp"

namespace comet {
namespace {

/// One point, as backward starts in the largest step.
WatchedStep from_totals(const Step& step, std::uint64_t peak) {
  Footprint point{.plain_saved_bytes = step.saved_bytes + step.in_use_bytes};
  point[MemoryPart::saved_stored] = step.stored_bytes;
  point[MemoryPart::saved_in_use] = step.in_use_bytes;
  point[MemoryPart::rest] = above(peak, point.total());
  return {{.step = step.step}, point, {{point, StepPhase::backward}}};
}

Footprint most_of_each(const WatchedStep& step) {
  Footprint most;
  for (const CoursePoint& point : step.course) {
    std::ranges::transform(most.parts, point.parts, most.parts.begin(), std::ranges::max);
    most.plain_saved_bytes = std::max(most.plain_saved_bytes, point.plain_saved_bytes);
  }
  return most;
}

}  // namespace

std::uint64_t scaled(std::uint64_t bytes, double factor) {
  const double product = static_cast<double>(bytes) * factor;
  return product > 0 ? static_cast<std::uint64_t>(std::min(product, 1e18)) : 0;
}

double share(std::uint64_t part, std::uint64_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

WholePeak::WholePeak(const Rank& rank)
    : is_split_(!rank.watched.empty()),
      is_on_device_(is_split_ ? rank.memory.on_device : rank.last.device_peak_bytes.has_value()),
      steps_(rank.watched) {
  const std::uint64_t peak = is_on_device_ ? rank.last.device_peak_bytes.value_or(0) : rank.peak_bytes;
  if (!is_split_) steps_.push_back(from_totals(rank.largest, peak));
  const auto height = [](const WatchedStep& each) { return each.highest.total(); };
  highest_ = static_cast<std::size_t>(std::ranges::max_element(steps_, {}, height) - steps_.begin());
  parts_ = step().highest;
  floor_ = rank.memory.peak_before_training;
  excess_before_training_ = above(floor_, parts_.total());
  parts_[MemoryPart::rest] += excess_before_training_;
  // The kernel's mark is a little higher than any reading: the heap grows while freed pages are kept warm.
  unseen_slack_ = above(peak, parts_.total());
  parts_[MemoryPart::slack] += unseen_slack_;
}

std::uint64_t WholePeak::after(const Change& change) const {
  std::uint64_t highest = 0;
  for (const WatchedStep& step : steps_) {
    Surroundings around{.most = most_of_each(step)};
    std::uint64_t gradients = UINT64_MAX;
    for (CoursePoint point : step.course) {
      const std::uint64_t before = std::exchange(gradients, point[MemoryPart::gradients]);
      around.new_gradients = above(gradients, before);
      around.largest_gradient = std::max(around.largest_gradient, around.new_gradients);
      point[MemoryPart::slack] += unseen_slack_;
      change(point, around);
      highest = std::max(highest, point.total());
    }
  }
  return std::max(highest, floor_);
}

std::string peak_heading(const WholePeak& peak) {
  const std::string size =
      "Peak memory " + format_bytes(peak.bytes()) + (peak.is_on_device() ? " on the GPU" : "");
  if (!peak.is_split()) return size;
  return size + (peak.excess_before_training() > 0 ? ", before training. Training's own is " : ", ") +
         moment_label(peak.step().peak);
}

}  // namespace comet
