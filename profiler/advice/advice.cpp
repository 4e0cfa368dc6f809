#include "profiler/advice/advice.hpp"

#include <algorithm>
#include <numeric>

#include "profiler/advice/proposals.hpp"
#include "profiler/reading/analysis.hpp"
#include "profiler/units.hpp"

namespace comet {
namespace {

// Below this share of the peak, no change is worth a user's time.
constexpr double worthwhile_share = 0.03;

std::string percent(std::uint64_t part, std::uint64_t whole) { return format_percent(share(part, whole), 1); }

Proposals proposals_for(const Rank& rank, const WholePeak& peak) {
  Proposals proposals;
  propose_for_uncompressed(rank, proposals);
  // The planner would fill whatever room another change made.
  if (rank.last.uncompressed[static_cast<std::size_t>(Reason::within_budget)] > 0) {
    std::erase_if(proposals, [](const Proposal& each) { return each.advice.kind != "within_budget"; });
    return proposals;
  }
  propose_policies(rank, peak, proposals);
  if (peak.is_split()) propose_script_changes(rank, peak, proposals);
  return proposals;
}

Advice on_loading(const WholePeak& peak) {
  return {.kind = "loading",
          .text =
              "The process held the most before training began. Load the weights with mmap=True and "
              "assign=True, so that there are never two copies, and read the data as it is needed.",
          .time = "no more time",
          .saving_bytes = peak.excess_before_training(),
          .peak_bytes = peak.bytes() - peak.excess_before_training()};
}

std::string nothing_to_change(const Rank& rank, const WholePeak& peak) {
  if (rank.last.step == 0) {
    return "Tensors were saved, but no backward pass has run. If this is inference, torch.no_grad() saves "
           "nothing at all.";
  }
  return std::string("No ") + (peak.is_split() ? "change that libcomet knows of" : "policy") +
         " would lower the peak by " + format_percent(worthwhile_share, 1) + ".";
}

}  // namespace

std::vector<Advice> advice_for(const Rank& rank) {
  const WholePeak peak(rank);
  std::vector<Advice> advices{on_loading(peak)};
  for (auto& [advice, change] : proposals_for(rank, peak)) {
    advice.peak_bytes = peak.after(change);
    advice.saving_bytes = above(peak.bytes(), advice.peak_bytes);
    advices.push_back(std::move(advice));
  }
  std::erase_if(
      advices, [&](const Advice& each) { return share(each.saving_bytes, peak.bytes()) < worthwhile_share; });
  std::ranges::stable_sort(advices, std::greater{}, &Advice::saving_bytes);
  if (advices.empty()) advices.push_back({.kind = "none", .text = nothing_to_change(rank, peak)});
  return advices;
}

std::string headline_of(const Advice& advice) {
  return "Saves " + format_bytes(advice.saving_bytes) + " (" +
         percent(advice.saving_bytes, advice.saving_bytes + advice.peak_bytes) + "), for a peak of " +
         format_bytes(advice.peak_bytes) + "; " + advice.time + ".";
}

std::string cause_of_peak(const Rank& rank) {
  using enum MemoryPart;
  const WholePeak peak(rank);
  if (!peak.is_split()) return "";
  const Footprint& parts = peak.parts();
  const std::uint64_t model = parts[weights] + parts[gradients] + parts[optimizer];
  const std::uint64_t at_work =
      parts[working] + parts[saved_restored] + parts[saved_in_use] + parts[libcomet];
  const auto is = [&](std::uint64_t bytes) { return percent(bytes, peak.bytes()); };
  const std::string lead = "Stored tensors are " + is(parts[saved_stored]) + " of the peak";
  const std::uint64_t largest = std::max({parts[saved_stored], model, at_work, parts[other_tensors]});
  if (largest == parts[saved_stored]) return lead + ", more than any other tensors.";
  if (largest == model)
    return lead + ". Weights, gradients and optimizer state are " + is(model) +
           ", and no policy shrinks those.";
  if (largest == at_work)
    return lead + ". The tensors at work are " + is(at_work) + ", and grow with the batch.";
  return lead + ". Tensors that the script keeps throughout the step are " + is(largest) + ".";
}

std::vector<Advice> remarks_on(const Rank& rank) {
  std::vector<Advice> remarks;
  const Step& step = rank.last;
  // Bounds settle over the first samples, so an alarm from the first half of a run is old news.
  if (rank.last_alarm && rank.last_alarm->step >= step.step / 2) {
    remarks.push_back(
        {"alarm", "At step " + std::to_string(rank.last_alarm->step) + ", " + rank.last_alarm->action +
                      ". If training looks unstable there, compare with LIBCOMET_POLICY=lossless."});
  }
  if (step.uncompressed[static_cast<std::size_t>(Reason::fault)] > 0)
    remarks.push_back(
        {"fault", "Storing some tensors failed. Run again with LIBCOMET_LOG=debug to see why."});
  if (rank.seconds > 0 && rank.library_seconds >= 0.25 * rank.seconds) {
    const bool is_sampling = step.sampling_seconds > step.encode_seconds + step.decode_seconds;
    remarks.push_back(
        {"time",
         "libcomet takes " + format_percent(rank.library_seconds, rank.seconds) + " of the run's time" +
             (is_sampling ? ", mostly to sample gradients. Samples grow rarer, so a longer run pays less."
                          : ". Under a memory_limit it does only what the job needs to fit.")});
  }
  if (auto kernels = remark_on_kernels(rank)) remarks.push_back(std::move(*kernels));
  return remarks;
}

std::string more_time(const Rank& rank, double seconds) {
  const double step = step_seconds(rank);
  if (!(step > 0)) return "about " + format_seconds(seconds) + " more a step";
  return seconds < step / 100 ? "under 1% more time"
                              : "about " + format_percent(seconds, step) + " more time";
}

std::string time_to_code(const Rank& rank, std::uint64_t bytes) {
  // There and back, for a run that has encoded too little to tell. The host's figure is one core's.
  constexpr double usual_rate_on_host = 1e9, usual_rate_on_gpu = 1e11;
  if (rank.last.device_peak_bytes) return more_time(rank, static_cast<double>(bytes) / usual_rate_on_gpu);
  const Step& step = rank.last;
  const std::uint64_t uncoded = std::reduce(step.uncompressed.begin(), step.uncompressed.end());
  const std::uint64_t coded = above(step.saved_bytes, step.recomputed_bytes + uncoded);
  if (coded < bytes || step.step == 0)
    return more_time(rank, static_cast<double>(bytes) / usual_rate_on_host);
  const double seconds = (step.encode_seconds + step.decode_seconds) / static_cast<double>(step.step);
  return more_time(rank, seconds * share(bytes, coded));
}

}  // namespace comet
