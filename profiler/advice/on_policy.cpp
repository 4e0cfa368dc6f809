// Proposals for the settings that decide how all saved tensors are held.
#include <algorithm>
#include <map>

#include "profiler/advice/proposals.hpp"
#include "profiler/reading/analysis.hpp"
#include "profiler/reading/layers.hpp"
#include "profiler/units.hpp"

namespace comet {
namespace {

using enum MemoryPart;

// In bytes a second: a modest local disk, and PCIe 3.
constexpr double disk_rate = 1e9, bus_rate = 1e10;
// Of the bytes that move, this share is under way at any time.
constexpr double share_under_way = 1.0 / 32;
// Under `auto`, a block's input is kept to within 1/128 of each value.
constexpr double bits_of_block_input = 10;
// Beyond this, a user has chosen the noise with care already.
constexpr double most_noise_to_raise = 0.05;

void on_method(const Rank& rank, Proposals& proposals) {
  const Step& step = rank.last;
  const bool has_observed = rank.header.method == "observe";
  if (!has_observed && rank.header.method != "lossless") return;
  // The peak may come in the first step or a later one.
  const double kept = (first_bits + settled_bits) / 2 / usual_value_bits(rank);
  const std::string lead =
      step.estimated_bytes
          ? "Nothing was compressed. LIBCOMET_POLICY=auto would store about " +
                format_bytes(*step.estimated_bytes) + " in place of " + format_bytes(step.saved_bytes) +
                " (ratio " + format_ratio(step.saved_bytes, *step.estimated_bytes) + "):"
          : "Gradients are identical to plain training's. For a little gradient noise, most of the " +
                format_bytes(step.stored_bytes) + " that is stored shrinks too:";
  proposals.push_back({{"method", lead, "method: auto", time_to_code(rank, step.stored_bytes)},
                       [=](CoursePoint& point, const Surroundings& /*around*/) {
                         const std::uint64_t idle = above(point.plain_saved_bytes, point[saved_in_use]);
                         point[saved_stored] = std::min(point[saved_stored], scaled(idle, kept));
                         if (has_observed) point[slack] = 0;  // That is malloc's, which the pool replaces.
                         if (point.phase != StepPhase::backward) return;
                         // A node's saved tensors come back, and a sample holds errors, each about as large
                         // as the gradients at work.
                         point[saved_restored] = std::max(point[saved_restored], point[working] / 2);
                         point[libcomet] = std::max(point[libcomet], point[working]);
                       }});
}

void on_noise(const Rank& rank, Proposals& proposals) {
  const double noise = rank.header.gradient_noise;
  if (rank.header.method != "auto" || !(noise > 0 && noise <= most_noise_to_raise)) return;
  std::uint64_t bounded = 0, saving = 0;
  for (const PlaceEvent& place : rank.detail.places) {
    if (!place.relative_bound && !place.absolute_bound) continue;
    bounded += place.stored_bytes;
    // A bit of each value, where there are bits to spare: zeros and small values take less than one already.
    saving += std::min(scaled(place.saved_bytes, 1 / usual_value_bits(rank)), place.stored_bytes / 4);
  }
  proposals.push_back({{"gradient_noise",
                        "Error-bounded tensors take " + format_bytes(bounded) +
                            ". Four times the noise doubles their bounds, and saves up to one bit a value:",
                        "gradient_noise: " + format_brief(4 * noise), "no more time"},
                       storing_less(saving)});
}

void on_offload(const Rank& rank, const WholePeak& peak, Proposals& proposals) {
  const Step& step = rank.last;
  if (rank.header.tap != "torch" || rank.header.method == "observe" || step.moved_bytes > 0) return;
  const bool is_gpu = peak.is_on_device();
  const double seconds = 2 * static_cast<double>(step.stored_bytes) / (is_gpu ? bus_rate : disk_rate);
  proposals.push_back({{"offload",
                        is_gpu ? "Let stored tensors wait in the host's memory:"
                               : "Let stored tensors wait in a file. Name a directory on a fast local disk:",
                        is_gpu ? "offload: always" : "offload: always\noffload_dir: /var/tmp",
                        more_time(rank, seconds) + (is_gpu ? " at 10 GB/s" : " at 1 GB/s")},
                       move_stored});
}

/// Of a step's time.
double forward_share(const DetailEvent& detail) {
  const auto backward = std::ranges::find(detail.timeline, Moment::Kind::backward, &Moment::kind);
  if (backward == detail.timeline.end()) return 0;
  const double start = detail.timeline.front().seconds;
  const double found = (backward->seconds - start) / (detail.timeline.back().seconds - start);
  return found > 0 && found < 1 ? found : 0;
}

void on_blocks(const Rank& rank, Proposals& proposals) {
  const bool is_lossless = rank.header.method == "lossless";
  // `auto` stores each ReLU's result in any case, which leaves little to gain in a convolutional network.
  const bool has_attention = std::ranges::count(rank.detail.places, "attention", &PlaceEvent::role) > 0;
  if (rank.header.recomputes_blocks || !(is_lossless || (rank.header.method == "auto" && has_attention)))
    return;
  struct Block {
    std::uint64_t input = 0, saved = 0;
  };
  std::map<std::string, Block> blocks;
  std::uint64_t stored_outside = 0;
  for (const PlaceEvent& place : rank.detail.places) {  // In the order of the forward pass.
    const std::string name = block_of(place.module);
    if (name.empty()) {
      stored_outside += place.stored_bytes;
      continue;
    }
    Block& block = blocks[name];
    if (block.input == 0 && !(place.reason == Reason::small)) block.input = place.saved_bytes;
    block.saved += place.saved_bytes;
  }
  std::uint64_t inputs = 0, largest_block = 0;
  for (const auto& [name, block] : blocks) {
    inputs += block.input;
    largest_block = std::max(largest_block, block.saved);
  }
  const std::uint64_t stored =
      stored_outside + scaled(inputs, is_lossless ? 1 : bits_of_block_input / usual_value_bits(rank));
  proposals.push_back(
      {{"recompute",
        "Store each block's input alone, and compute the block again in backward, as checkpointing does:",
        "recompute: all", more_time(rank, forward_share(rank.detail) * step_seconds(rank))},
       [=](CoursePoint& point, const Surroundings& around) {
         point[saved_stored] = scaled(stored, share(point[saved_stored], around.most[saved_stored]));
         // In forward too, a block's tensors stay until it has ended.
         const std::uint64_t at_hand = point[saved_restored] + point[saved_in_use];
         if (point.phase != StepPhase::optimizer) point[saved_restored] += above(largest_block, at_hand);
       }});
}

}  // namespace

double usual_value_bits(const Rank& rank) {
  std::uint64_t narrow = 0, wide = 0;
  for (const PlaceEvent& place : rank.detail.places)
    (place.type.ends_with("float16") ? narrow : wide) += place.saved_bytes;
  return narrow > wide ? 16 : 32;
}

Change storing_less(std::uint64_t bytes) {
  return [=](CoursePoint& point, const Surroundings& around) {
    point[saved_stored] =
        above(point[saved_stored], scaled(bytes, share(point[saved_stored], around.most[saved_stored])));
  };
}

void move_stored(CoursePoint& point, const Surroundings& around) {
  point[saved_stored] = std::min(point[saved_stored], scaled(around.most[saved_stored], share_under_way));
}

void propose_policies(const Rank& rank, const WholePeak& peak, Proposals& proposals) {
  if (rank.last.step == 0) return;
  on_method(rank, proposals);
  on_noise(rank, proposals);
  on_offload(rank, peak, proposals);
  if (peak.is_split()) on_blocks(rank, proposals);
}

}  // namespace comet
