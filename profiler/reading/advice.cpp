#include "profiler/reading/advice.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <set>

#include "config/describe.hpp"
#include "config/text.hpp"
#include "profiler/reading/analysis.hpp"
#include "profiler/units.hpp"

namespace comet {
namespace {

using Advices = std::vector<Advice>;

// Below a tenth of what is stored, no change is worth a user's time.
constexpr double worthwhile_share = 0.1;

double share(std::uint64_t part, std::uint64_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

std::string percent(std::uint64_t part, std::uint64_t whole) {
  return format_percent(static_cast<double>(part), static_cast<double>(whole));
}

/// The CUDA tap's programs need not be PyTorch's.
bool is_cudnn(const Rank& rank) { return rank.header.tap == "cuda"; }

/// A pattern that matches this name alone.
std::string pattern_for(const std::string& name) {
  std::string pattern;
  for (const char c : name) {
    if (std::string_view("*?[\\").find(c) != std::string_view::npos) pattern += '\\';
    pattern += c;
  }
  // A policy holds no control characters, and trims its patterns.
  return string_literal(printable(pattern) == pattern ? pattern : "*");
}

std::string rule_for(const PlaceEvent& place, const std::string& use) {
  std::string match = "op: " + pattern_for(place.op);
  if (!place.field.empty()) match += ", field: " + pattern_for(place.field);
  return "rules:\n  - match: {" + match + "}\n    use: " + use;
}

const PlaceEvent* largest_with(const Rank& rank, Reason reason) {
  for (const PlaceEvent* place : largest_places(rank.detail)) {
    if (place->reason == reason) return place;
  }
  return nullptr;
}

Advice on_small(const Rank& rank, const PlaceEvent* largest, const std::string& lead) {
  constexpr std::uint64_t one_tile = 4096;  // Headers eat the gain on anything smaller.
  const std::uint64_t each =
      largest != nullptr && largest->tensors > 0 ? largest->saved_bytes / largest->tensors : 0;
  if (each < one_tile || rank.header.min_tensor_size <= one_tile) {
    return {lead + "in tensors too small to compress. They grow with the batch size, and then compress too."};
  }
  return {lead + "in tensors under min_tensor_size. Lower it, at some cost in time:",
          "min_tensor_size: " + size_literal(std::max(one_tile, std::bit_floor(each) / 4))};
}

std::string sentence_on_largest(const PlaceEvent* place) {
  return place == nullptr ? ""
                          : " The largest is " + reader_label(*place) + " in " + module_label(*place) + ".";
}

Advice on_unknown_reader(const PlaceEvent* place, const std::string& lead) {
  if (place == nullptr || place->op.empty()) {
    return {lead +
            "kept exactly because no reader was found for it, so no rule can bound it. "
            "Recompute that part with torch.utils.checkpoint."};
  }
  return {lead + "kept exactly because its reader is unknown." + sentence_on_largest(place) +
              " If that backward pass tolerates small errors, give it a bound, and check the loss:",
          rule_for(*place, "{relative_bound: 0.03}")};
}

const char* remedy_for_exact(const Rank& rank) {
  if (is_cudnn(rank)) {
    return " Max pooling, and an activation whose output does not replace its input, read exact values.";
  }
  return " Recompute that part with torch.utils.checkpoint, or, for a loss over a large vocabulary, "
         "compute it in chunks.";
}

Advice on_unsupported(const Rank& rank, const PlaceEvent* place, const std::string& lead) {
  const std::string largest = sentence_on_largest(place);
  if (is_cudnn(rank)) {
    return {lead + "in tensors that are not one whole allocation of four granules, usually 8 MiB, or more." +
            largest + " Give each its own cudaMalloc, or raise the batch size."};
  }
  return {lead + "in memory that this build leaves alone." + largest +
          " 'cometctl doctor' shows what it supports."};
}

Advice on_reason(const Rank& rank, Reason reason, std::uint64_t bytes) {
  const std::string lead =
      format_bytes(bytes) + ", " + percent(bytes, rank.last.stored_bytes) + " of what is stored, is ";
  const PlaceEvent* place = largest_with(rank, reason);
  const std::string largest = sentence_on_largest(place);
  switch (reason) {
    case Reason::small:
      return on_small(rank, place, lead);
    case Reason::low_ratio:
      return {lead + "in tensors that would shrink by less than min_ratio." + largest +
                  " To store them all the same:",
              "min_ratio: 1"};
    case Reason::unknown_reader:
      return on_unknown_reader(place, lead);
    case Reason::must_be_exact:
      return {lead + "needed bit for bit." + largest + remedy_for_exact(rank)};
    case Reason::weight:
      return {lead + "copies or functions of weights, such as autocast makes." + largest +
              " They do not grow with the batch; weights kept in the autocast type need no copy."};
    case Reason::rule:
      return {lead + "left as it is by a rule." + largest +
              " Narrow that rule, or give it a tight bound instead."};
    case Reason::unsupported:
      return on_unsupported(rank, place, lead);
    case Reason::within_budget:
      return {
          lead +
          "left as it is because memory_limit or memory_budget has room for it. Lower that to save more."};
    case Reason::short_lived:
      return {lead + "at the end of the network, where backward needs it at once." + largest +
              " Storing it would not lower the peak, and its share falls as the network deepens."};
    case Reason::other_use:
      return {lead + "used by a fused graph or a later forward pass, or through a table of addresses." +
              largest + " It cannot be compressed."};
    case Reason::device_full:
      return {lead + "moved to the host and back, as the device has no room for stored copies." + largest +
              " A smaller batch will run much faster."};
    case Reason::fault:
    case Reason::observing:
      break;
  }
  return {lead + "uncompressed because storing it failed. Run again with LIBCOMET_LOG=debug to see why."};
}

void on_method(const Rank& rank, Advices& advices) {
  const Step& step = rank.last;
  if (step.estimated_bytes) {
    advices.push_back({"Nothing was compressed. LIBCOMET_POLICY=auto would store about " +
                       format_bytes(*step.estimated_bytes) + " in place of " +
                       format_bytes(step.saved_bytes) + " (ratio " +
                       format_ratio(step.saved_bytes, *step.estimated_bytes) + ")."});
  } else if (rank.header.method == "lossless") {
    const std::uint64_t exact = step.uncompressed[static_cast<std::size_t>(Reason::must_be_exact)];
    advices.push_back({"Gradients are identical to plain training's, which leaves " + format_bytes(exact) +
                           " uncompressed. For a little gradient noise, most of that shrinks too:",
                       "method: auto"});
  }
}

void on_reasons(const Rank& rank, Advices& advices) {
  std::vector<std::pair<std::uint64_t, Reason>> large;
  for (std::size_t i = 0; i < reason_count; ++i) {
    const auto reason = static_cast<Reason>(i);
    const std::uint64_t bytes = rank.last.uncompressed[i];
    const bool by_choice =
        reason == Reason::observing || (reason == Reason::must_be_exact && rank.header.method == "lossless");
    const bool matters =
        share(bytes, rank.last.stored_bytes) >= worthwhile_share || (reason == Reason::fault && bytes > 0);
    if (matters && !by_choice) large.emplace_back(bytes, reason);
  }
  std::ranges::sort(large, std::greater{});
  for (const auto& [bytes, reason] : large) advices.push_back(on_reason(rank, reason, bytes));
}

void on_kernels(const Rank& rank, Advices& advices) {
  std::uint64_t bytes = 0;
  std::set<std::string> names;
  for (const PlaceEvent& place : rank.detail.places) {
    if (!place.kernels.empty()) bytes += place.saved_bytes;
    names.insert(place.kernels.begin(), place.kernels.end());
  }
  if (rank.header.method == "lossless" || share(bytes, rank.last.saved_bytes) < worthwhile_share) return;
  std::string rules = "rules:";
  for (const std::string& name : names)
    rules += "\n  - match: {op: " + pattern_for(name) + "}\n    use: {relative_bound: 0.125}";
  advices.push_back(
      {format_bytes(bytes) +
           " of activations is kept exactly, or moved to the host and back, because the "
           "program's own kernels are given it. If each of these only overwrites it, tests its signs, or "
           "tolerates small errors, give them a bound, and check the loss:",
       rules});
}

void on_in_use(const Rank& rank, Advices& advices) {
  const Step& step = rank.last;
  const auto& largest = rank.detail.largest_in_use;
  // The batch itself is always in use, so there is something to change only when there is much more.
  if (!largest || step.in_use_bytes <= step.stored_bytes || step.in_use_bytes / 2 < largest->saved_bytes)
    return;
  advices.push_back(
      {format_bytes(step.in_use_bytes) +
       " of saved tensors cannot be compressed, because the program still holds them as backward "
       "starts. The largest is " +
       reader_label(*largest) + " in " + module_label(*largest) +
       ". Look for lists, hooks and outputs that keep activations, and del them before backward."});
}

void on_noise(const Rank& rank, Advices& advices) {
  // Bounds settle over the first samples, so an alarm from the first half of a run is old news.
  if (rank.last_alarm && rank.last_alarm->step >= rank.last.step / 2) {
    advices.push_back({"At step " + std::to_string(rank.last_alarm->step) + ", " + rank.last_alarm->action +
                       ". If training looks unstable there, compare with LIBCOMET_POLICY=lossless."});
    return;
  }
  std::uint64_t bounded = 0;
  for (const PlaceEvent& place : rank.detail.places) {
    if (place.relative_bound || place.absolute_bound) bounded += place.stored_bytes;
  }
  const double noise = rank.header.gradient_noise;
  if (rank.header.method != "auto" || noise <= 0 || noise > 0.05 ||
      share(bounded, rank.last.stored_bytes) < 0.5)
    return;
  advices.push_back({"Error-bounded tensors take " + format_bytes(bounded) +
                         ". Four times the noise doubles their bounds, and saves up to one bit a value:",
                     "gradient_noise: " + format_brief(4 * noise)});
}

void on_time(const Rank& rank, Advices& advices) {
  if (rank.seconds <= 0 || rank.library_seconds < 0.25 * rank.seconds) return;
  const PlaceEvent* worst = nullptr;
  double worst_cost = 0;  // Seconds for each byte saved.
  for (const PlaceEvent& place : rank.detail.places) {
    if (place.stored_bytes >= place.saved_bytes || place.op.empty()) continue;
    const double cost = (place.encode_seconds + place.decode_seconds) /
                        static_cast<double>(place.saved_bytes - place.stored_bytes);
    if (cost > worst_cost) {
      worst = &place;
      worst_cost = cost;
    }
  }
  if (worst == nullptr) return;
  const Step& step = rank.last;
  const std::string lead =
      "libcomet takes " + format_percent(rank.library_seconds, rank.seconds) + " of the run's time";
  if (step.sampling_seconds > step.encode_seconds + step.decode_seconds) {
    advices.push_back(
        {lead + ", mostly to sample gradients. Samples grow rarer, so a longer run pays less."});
  } else {
    advices.push_back({lead + ". " + reader_label(*worst) +
                           " costs the most for each byte that it saves; to trade that memory for time:",
                       rule_for(*worst, "uncompressed")});
  }
}

void on_peak(const Rank& rank, Advices& advices) {
  const std::uint64_t peak = rank.last.device_peak_bytes.value_or(rank.peak_bytes);
  const Step& step = rank.largest;
  const std::uint64_t held = step.stored_bytes + step.in_use_bytes;
  if (peak == 0 || step.stored_bytes >= step.saved_bytes || share(held, peak) >= 0.2) return;
  advices.push_back(
      {"Saved tensors are now " + percent(held, peak) + " of the peak of " + format_bytes(peak) +
       ", so no policy can lower it much further. The rest is the program, its weights, gradients "
       "and optimizer state, and the layer at work. Spend the " +
       format_bytes(step.saved_bytes - step.stored_bytes) + " saved on a larger batch or model."});
}

}  // namespace

std::vector<Advice> advice_for(const Rank& rank) {
  if (rank.last.step == 0) {
    return {
        {"Tensors were saved, but no backward pass has run. If this is inference, torch.no_grad() saves "
         "nothing at all."}};
  }
  Advices advices;
  on_method(rank, advices);
  on_reasons(rank, advices);
  on_kernels(rank, advices);
  on_in_use(rank, advices);
  on_noise(rank, advices);
  on_time(rank, advices);
  on_peak(rank, advices);
  if (advices.empty()) {
    const auto places = largest_places(rank.detail);
    advices.push_back({places.empty()
                           ? "No saved tensor was held by autograd alone, so there was nothing to compress."
                           : "No setting stands out. For less memory still, recompute " +
                                 module_label(*places[0]) +
                                 (is_cudnn(rank) ? ", the largest holder, in backward."
                                                 : ", the largest holder, with torch.utils.checkpoint.")});
  }
  return advices;
}

}  // namespace comet
