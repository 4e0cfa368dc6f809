#include "profiler/summary.hpp"

#include <algorithm>

#include "profiler/units.hpp"

namespace comet {
namespace {

constexpr std::size_t parts_named = 3;

std::string time_line(const ExitEvent& event, const Progress& progress) {
  const double spent =
      event.encode_seconds + event.decode_seconds + event.sampling_seconds + event.recompute_seconds;
  const std::string recomputing =
      event.recompute_seconds > 0 ? ", recomputing " + format_seconds(event.recompute_seconds) : "";
  return format_count(event.steps, "step") + " in " + format_seconds(progress.seconds) + ", " +
         format_percent(spent, progress.seconds) + " of it here (encode " +
         format_seconds(event.encode_seconds) + ", decode " + format_seconds(event.decode_seconds) +
         ", sampling " + format_seconds(event.sampling_seconds) + recomputing + ")";
}

}  // namespace

void Summary::note(const MemoryEvent& event) {
  if (event.on_device != on_device_) {
    highest_ = {};
    plain_peak_ = 0;
  }
  on_device_ = event.on_device;
  peak_before_training_ = event.peak_before_training;
  for (const Footprint& footprint : event.course) {
    plain_peak_ = std::max(plain_peak_, footprint.plain_total());
    if (footprint.total() <= highest_.total()) continue;
    highest_ = footprint;
    moment_ = event.peak;
  }
}

std::string Summary::peak_line(const Progress& progress) const {
  const std::uint64_t on_device =
      std::max(on_device_ ? highest_.total() : 0, last_step_.device_peak_bytes.value_or(0));
  const std::uint64_t peak = on_device > 0 ? on_device : progress.peak_bytes;
  std::string line = "peak memory " + format_bytes(peak) + (on_device > 0 ? " on the GPU" : "");
  if (plain_peak_ > peak) line += "; without libcomet, about " + format_bytes(plain_peak_);
  return line;
}

std::string Summary::parts_line() const {
  std::string line = peak_before_training_ > highest_.total() ? "that was before training, whose own peak is "
                                                              : "the peak is ";
  line += moment_label(moment_);
  Footprint unnamed = highest_;
  unnamed[MemoryPart::rest] = 0;  // Nothing can be done about it.
  for (std::size_t count = 0; count < parts_named; ++count) {
    const auto largest = std::ranges::max_element(unnamed.parts);
    if (*largest == 0) break;
    const std::string_view label =
        part_names[static_cast<std::size_t>(largest - unnamed.parts.begin())].label;
    line += (count == 0 ? ": " : "; ") + std::string(label) + " " + format_bytes(*largest);
    *largest = 0;
  }
  return line;
}

std::string Summary::step_line(const std::string& policy) const {
  const StepEvent& step = last_step_;
  if (step.step == 0) return "tensors were saved, but backward never ran";
  const std::string saved = "step " + std::to_string(step.step) + " saved " + format_bytes(step.saved_bytes);
  if (step.estimated_bytes) {
    return saved + "; auto would store about " + format_bytes(*step.estimated_bytes) + " (ratio " +
           format_ratio(step.saved_bytes, *step.estimated_bytes) + ")";
  }
  return saved + ", stored in " + format_bytes(step.stored_bytes) + " (ratio " +
         format_ratio(step.saved_bytes, step.stored_bytes) + ", policy " + policy + ")";
}

std::string Summary::details(const ExitEvent& event, const Progress& progress,
                             const std::string& policy) const {
  return (highest_.total() > 0 ? parts_line() + "\n" : "") + step_line(policy) + "\n" +
         time_line(event, progress);
}

}  // namespace comet
