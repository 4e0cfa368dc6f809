#include "profiler/advice/what_if.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "profiler/advice/proposals.hpp"
#include "profiler/units.hpp"

namespace comet {
namespace {

// The planner aims 2% under a limit, and a peak varies by as much between runs.
constexpr double limit_over_peak = 1.04;

void remove_libcomet(CoursePoint& point, const Surroundings& /*around*/) {
  const std::uint64_t total = point.plain_total();
  point.parts = {};
  point[MemoryPart::rest] = total;
}

/// Nothing if no part of the job grows with the batch.
std::optional<LargestBatch> largest_batch(const WholePeak& peak, const WhatIf& known, bool is_plain) {
  const auto fits = [&](double factor) {
    return peak.after([&](CoursePoint& point, const Surroundings& around) {
      scale_batch(point, factor);
      if (is_plain) remove_libcomet(point, around);
    }) <= known.memory;
  };
  constexpr double least = 1e-4, most = 1e7, precision = 1.001;
  if (fits(most)) return {};
  double fitting = least, too_large = most;
  while (too_large > precision * fitting) {
    const double middle = std::sqrt(fitting * too_large);
    (fits(middle) ? fitting : too_large) = middle;
  }
  LargestBatch found{.factor = fits(fitting) ? fitting : 0};
  if (known.batch) found.size = scaled(*known.batch, found.factor);
  return found;
}

/// Under a limit, the planner takes the means that `advice` would propose, but adds no noise.
std::uint64_t leanest_peak(const Rank& rank, const WholePeak& peak, bool can_move) {
  Proposals proposals;
  propose_for_uncompressed(rank, proposals);
  propose_policies(rank, peak, proposals);
  std::vector<Change> changes;
  for (const auto& [advice, change] : proposals) {
    if (advice.kind == "within_budget" || (advice.kind == "method" && rank.header.method == "observe"))
      changes.push_back(change);
  }
  if (can_move) changes.emplace_back(move_stored);
  const Change all = [&](CoursePoint& point, const Surroundings& around) {
    for (const Change& change : changes) change(point, around);
  };
  const auto blocks =
      std::ranges::find(proposals, "recompute", [](const auto& each) { return each.advice.kind; });
  return std::min(peak.after(all), blocks == proposals.end() ? UINT64_MAX : peak.after(blocks->change));
}

std::string batch_label(const LargestBatch& batch) {
  if (batch.factor == 0 || batch.size == 0) return "none fits";
  return batch.size ? std::to_string(*batch.size) : format_brief(batch.factor) + " times this run's";
}

}  // namespace

std::vector<std::pair<std::string, std::string>> in_words(const WhatIf& estimates) {
  std::vector<std::pair<std::string, std::string>> rows{
      {"Peak without libcomet", format_bytes(estimates.without_libcomet)}};
  if (estimates.least_limit > 0) {
    const std::string alone = format_bytes(estimates.least_limit);
    const std::string with_file =
        format_bytes(estimates.least_limit_with_file.value_or(estimates.least_limit));
    rows.emplace_back("Least memory_limit",
                      alone + (with_file == alone ? "" : ", or " + with_file + " with an offload_dir"));
  }
  if (estimates.largest_plain_batch) {
    const std::string ours = estimates.largest_batch ? batch_label(*estimates.largest_batch) + "; " : "";
    rows.emplace_back(
        "Largest batch in " + format_bytes(estimates.memory),
        ours + "without libcomet, " + batch_label(*estimates.largest_plain_batch) +
            (estimates.batch ? " (if this run's is " + std::to_string(*estimates.batch) + ")" : ""));
  }
  return rows;
}

std::optional<std::uint64_t> batch_size_of(const Rank& rank) {
  std::map<std::int64_t, std::uint64_t> bytes_by_extent;
  std::uint64_t all = 0;
  for (const PlaceEvent& place : rank.detail.places) {
    // A matrix may have a row for each token.
    if (place.shape.size() < 3 || place.shape.front() < 1) continue;
    bytes_by_extent[place.shape.front()] += place.saved_bytes;
    all += place.saved_bytes;
  }
  for (const auto& [extent, bytes] : bytes_by_extent) {
    if (bytes > all / 2) return static_cast<std::uint64_t>(extent);
  }
  return {};
}

std::optional<WhatIf> what_if(const Rank& rank, const Amount& memory) {
  if (rank.last.step == 0) return {};
  const WholePeak peak(rank);
  WhatIf found{.without_libcomet = peak.after(remove_libcomet)};
  if (!peak.is_split()) return found;
  found.least_limit = scaled(leanest_peak(rank, peak, peak.is_on_device()), limit_over_peak);
  if (!peak.is_on_device())
    found.least_limit_with_file = scaled(leanest_peak(rank, peak, true), limit_over_peak);
  found.memory = memory.is_set() ? memory.on(rank.memory.capacity) : rank.memory.capacity;
  found.batch = batch_size_of(rank);
  // Under a limit, the peak is the planner's choice and does not follow the batch.
  if (rank.last.uncompressed[static_cast<std::size_t>(Reason::within_budget)] == 0)
    found.largest_batch = largest_batch(peak, found, false);
  found.largest_plain_batch = largest_batch(peak, found, true);
  return found;
}

}  // namespace comet
