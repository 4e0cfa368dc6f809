#include "runtime/graph/rest_order.hpp"

#include <algorithm>

namespace comet {
namespace {

// The first step may try many algorithms, so one sighting proves nothing.
constexpr unsigned least_repeats = 2;
// A kernel may write a buffer's address into a table, which one of the next few reads.
constexpr std::uint64_t settling_uses = 3;
// About two layers' worth. A buffer that is needed again sooner would be back as soon as it had left.
constexpr std::uint64_t long_enough = 12;
// Values that did not shrink are tried again only this seldom.
constexpr unsigned tries_to_skip = 64;
// Bounds the memory of a program whose order never repeats.
constexpr std::size_t most_histories = 1 << 16;

}  // namespace

Rest RestOrder::begin(BufferId buffer, std::size_t index, const LayerPosition& position) const {
  return {.buffer = buffer, .key = position.of_buffer(index), .since = now_};
}

void RestOrder::end(Rest& rest, const LayerPosition& position, bool needs_values) {
  cancel(rest);
  if (now_ - rest.since < long_enough) {
    histories_.erase(rest.key);
    return;
  }
  if (histories_.size() >= most_histories && !histories_.contains(rest.key)) return;
  History& history = histories_[rest.key];
  history.long_in_a_row = std::min(history.long_in_a_row + 1, least_repeats);
  history.before_need = needs_values ? std::optional(position.previous_use()) : std::nullopt;
}

bool RestOrder::is_long(const Rest& rest) const {
  const auto found = histories_.find(rest.key);
  return found != histories_.end() && found->second.long_in_a_row >= least_repeats;
}

bool RestOrder::has_settled(const Rest& rest) const { return now_ - rest.since >= settling_uses; }

bool RestOrder::may_shrink(const Rest& rest) {
  History& history = histories_.at(rest.key);
  return history.has_shrunk || ++history.tries_skipped % tries_to_skip == 0;
}

void RestOrder::schedule_prefetch(Rest& rest) {
  if (const auto site = histories_.at(rest.key).before_need)
    prefetches_.schedule(rest.buffer, rest.prefetch_after, *site);
}

}  // namespace comet
