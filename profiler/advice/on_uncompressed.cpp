// Proposals for the saved tensors that a run has left as they are.
#include <algorithm>
#include <bit>
#include <optional>
#include <set>

#include "config/describe.hpp"
#include "config/text.hpp"
#include "profiler/advice/proposals.hpp"
#include "profiler/names.hpp"
#include "profiler/reading/analysis.hpp"
#include "profiler/units.hpp"

namespace comet {
namespace {

// What a value takes under the two bounds that the rules below propose.
constexpr double bits_at_tight_bound = 6.5, bits_at_loose_bound = 4.5;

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

std::string sentence_on_largest(const PlaceEvent* place) {
  return place == nullptr ? ""
                          : " The largest is " + reader_label(*place) + " in " + module_label(*place) + ".";
}

/// What would be done about some bytes, and what would be left of them.
struct Remedy {
  std::string text;  ///< It follows "8 MiB, 80% of what is stored, is".
  std::string policy;
  std::uint64_t bytes = 0;     ///< That it applies to.
  std::optional<double> bits;  ///< A value, afterwards. None if the tensors would be gone.
};

/// The saved bytes of the places that were left alone for `reason`, and that `is_covered`.
template <class Predicate>
std::uint64_t bytes_with(const Rank& rank, Reason reason, const Predicate& is_covered) {
  std::uint64_t bytes = 0;
  for (const PlaceEvent& place : rank.detail.places)
    bytes += place.reason == reason && is_covered(place) ? place.stored_bytes : 0;
  return bytes;
}

std::optional<Remedy> on_small(const Rank& rank, const PlaceEvent* largest) {
  constexpr std::uint64_t one_tile = 4096;  // Headers eat the gain on anything smaller.
  const auto each_of = [](const PlaceEvent& place) {
    return place.saved_bytes / std::max<std::uint64_t>(place.tensors, 1);
  };
  if (largest == nullptr || each_of(*largest) < one_tile || rank.header.min_tensor_size <= one_tile)
    return {};
  const std::uint64_t size = std::max(one_tile, std::bit_floor(each_of(*largest)) / 4);
  const auto is_covered = [&](const PlaceEvent& place) { return each_of(place) >= size; };
  return Remedy{"in tensors under min_tensor_size. Lower it:", "min_tensor_size: " + size_literal(size),
                bytes_with(rank, Reason::small, is_covered), first_bits};
}

Remedy on_unknown_reader(const Rank& rank, const PlaceEvent* largest, std::uint64_t bytes) {
  if (largest == nullptr || largest->op.empty()) {
    return {
        "kept exactly because no reader was found for it, so no rule can bound it. "
        "Recompute that part with torch.utils.checkpoint.",
        "", bytes};
  }
  const auto is_covered = [&](const PlaceEvent& place) {
    return place.op == largest->op && (largest->field.empty() || place.field == largest->field);
  };
  return {"kept exactly because its reader is unknown." + sentence_on_largest(largest) +
              " If that backward pass tolerates small errors, give it a bound, and check the loss:",
          rule_for(*largest, "{relative_bound: 0.03}"), bytes_with(rank, Reason::unknown_reader, is_covered),
          bits_at_tight_bound};
}

/// Nothing where the user can do nothing about it.
std::optional<Remedy> remedy_for(const Rank& rank, Reason reason, std::uint64_t bytes) {
  const PlaceEvent* place = largest_with(rank, reason);
  const std::string largest = sentence_on_largest(place);
  const bool is_lossless = rank.header.method == "lossless";
  switch (reason) {
    case Reason::small:
      return is_lossless ? std::nullopt : on_small(rank, place);
    case Reason::low_ratio:
      if (!(rank.header.min_ratio > 1)) return {};
      // Their ratios lie between 1 and that.
      return Remedy{
          "in tensors that would shrink by less than min_ratio." + largest + " To store them all the same:",
          "min_ratio: 1", bytes, 2 * usual_value_bits(rank) / (1 + rank.header.min_ratio)};
    case Reason::unknown_reader:
      return on_unknown_reader(rank, place, bytes);
    case Reason::must_be_exact:
      if (is_lossless || is_cudnn(rank)) return {};
      return Remedy{"needed bit for bit." + largest +
                        " Recompute that part with torch.utils.checkpoint, or, for a loss over a large "
                        "vocabulary, compute it in chunks.",
                    "", bytes};
    case Reason::weight:
      return Remedy{"copies or functions of weights, such as autocast makes." + largest +
                        " Weights that are kept in the autocast type need no copy.",
                    "", bytes};
    case Reason::rule:
      return Remedy{
          "left as it is by a rule." + largest + " Narrow that rule, or give it a tight bound instead.", "",
          bytes, bits_at_tight_bound};
    case Reason::unsupported:
      if (!is_cudnn(rank)) return {};
      return Remedy{"in tensors that are not one whole allocation of four granules, usually 8 MiB, or more." +
                        largest + " Give each its own cudaMalloc.",
                    "", bytes, first_bits};
    case Reason::within_budget:
      return Remedy{
          "left as it is because memory_limit or memory_budget has room for it. To save all that "
          "can be saved, run with neither:",
          "memory_limit: none\nmemory_budget: none", bytes,
          is_lossless ? usual_value_bits(rank) / 2 : first_bits};
    case Reason::short_lived:
    case Reason::other_use:
    case Reason::device_full:
    case Reason::fault:
    case Reason::observing:
      break;
  }
  return {};
}

Proposal proposal_of(const Rank& rank, std::string_view kind, const std::string& lead, const Remedy& remedy) {
  const std::uint64_t left = scaled(remedy.bytes, remedy.bits.value_or(0) / usual_value_bits(rank));
  const char* time_without_codec =
      kind == name_of(Reason::weight) ? "no more time" : "that part's forward pass twice";
  return {{std::string(kind), lead + remedy.text, remedy.policy,
           remedy.bits ? time_to_code(rank, remedy.bytes) : time_without_codec},
          storing_less(above(remedy.bytes, left))};
}

std::optional<Proposal> on_kernels(const Rank& rank) {
  Remedy remedy{
      .text =
          "of activations is kept exactly, or moved to the host and back, because the program's own "
          "kernels are given it. If each of these only overwrites it, tests its signs, or "
          "tolerates small errors, give them a bound, and check the loss:",
      .policy = "rules:",
      .bits = bits_at_loose_bound};
  std::set<std::string> names;
  for (const PlaceEvent& place : rank.detail.places) {
    if (!place.kernels.empty()) remedy.bytes += place.saved_bytes;
    names.insert(place.kernels.begin(), place.kernels.end());
  }
  if (rank.header.method == "lossless" || share(remedy.bytes, rank.last.saved_bytes) < 0.1) return {};
  for (const std::string& name : names)
    remedy.policy += "\n  - match: {op: " + pattern_for(name) + "}\n    use: {relative_bound: 0.125}";
  return proposal_of(rank, "own_kernels", format_bytes(remedy.bytes) + " ", remedy);
}

void on_in_use(const Rank& rank, Proposals& proposals) {
  const std::uint64_t held = rank.last.in_use_bytes;
  const auto& largest = rank.detail.largest_in_use;
  // The batch itself is always in use, so there is something to change only when there is much more.
  if (!largest || held / 2 < largest->saved_bytes) return;
  const std::uint64_t bytes = held - largest->saved_bytes;
  const double kept = first_bits / usual_value_bits(rank);
  proposals.push_back(
      {{"in_use",
        format_bytes(held) +
            " of saved tensors cannot be compressed, because the program still holds them as backward "
            "starts." +
            sentence_on_largest(&*largest) +
            " Look for lists, hooks and outputs that keep activations, and del them before backward.",
        "", time_to_code(rank, bytes)},
       [=](CoursePoint& point, const Surroundings& around) {
         using enum MemoryPart;
         const std::uint64_t in_use = std::min(point[saved_in_use], bytes);
         // What backward has read, and the program still holds, has no name any more.
         const std::uint64_t read =
             point.phase == StepPhase::forward ? 0 : above(around.most[saved_in_use], point[saved_in_use]);
         point[saved_in_use] -= scaled(in_use, 1 - kept);
         point[working] = above(point[working], std::min(read, bytes));
       }});
}

}  // namespace

void propose_for_uncompressed(const Rank& rank, Proposals& proposals) {
  for (std::size_t index = 0; index < reason_count; ++index) {
    const auto reason = static_cast<Reason>(index);
    const std::uint64_t bytes = rank.last.uncompressed[index];
    const auto remedy = bytes > 0 ? remedy_for(rank, reason, bytes) : std::nullopt;
    if (!remedy) continue;
    const std::string lead = format_bytes(bytes) + ", " +
                             format_percent(share(bytes, rank.last.stored_bytes), 1) +
                             " of what is stored, is ";
    proposals.push_back(proposal_of(rank, name_of(reason), lead, *remedy));
  }
  if (auto kernels = on_kernels(rank); kernels && rank.last.moved_bytes == 0)
    proposals.push_back(std::move(*kernels));
  on_in_use(rank, proposals);
}

std::optional<Advice> remark_on_kernels(const Rank& rank) {
  const auto kernels = on_kernels(rank);
  return kernels && rank.last.moved_bytes > 0 ? std::optional(kernels->advice) : std::nullopt;
}

}  // namespace comet
