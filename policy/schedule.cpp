#include "policy/schedule.hpp"

#include <algorithm>
#include <cmath>

namespace comet {
namespace {

// A sample is worth its cost once this share of the saved bytes is due for one.
constexpr double due_share = 0.25;
// A place that a sample did not reach may belong to the next backward pass. After this many, it does not.
constexpr std::uint64_t most_misses = 2;
// Looking whether a pass reads a place costs a walk over its graph. After this many in vain, it is done ever
// more seldom: the script may keep a graph that it never runs.
constexpr std::uint64_t most_absences = 32;
// A hastened sample comes no sooner after the last than this share of the steps so far. A sample costs up
// to two steps, and this leaves at most ten in the first thousand.
constexpr double shortest_share = 1;
// Samples out of turn take about 2% of the time at most.
constexpr std::uint64_t passes_an_interrupt = 100;
constexpr std::uint64_t most_interrupts_in_a_row = 4;

std::uint64_t share_of(std::uint64_t uses, double share, std::uint64_t longest) {
  const auto steps = static_cast<std::uint64_t>(std::ceil(static_cast<double>(uses) * share));
  return std::clamp<std::uint64_t>(steps, 1, std::max<std::uint64_t>(longest, 1));
}

}  // namespace

Pass Schedule::next(const Presence& present) {
  bool is_awaited = false;
  for (const auto& [place, bytes] : present) {
    Count& count = counts_[place];
    ++count.uses;
    is_awaited |= count.absences > 0 && count.absences <= most_absences;
  }
  return is_awaited ? Pass::sample : pass_for(present);
}

Pass Schedule::narrow(const Presence& present, const Presence& read) {
  for (const auto& [place, bytes] : present) {
    Count& count = counts_[place];
    if (read.contains(place)) {
      count.absences = 0;
      continue;
    }
    if (count.uses + 1 >= count.due && ++count.absences > most_absences) {
      count.due = count.uses + share_of(count.absences, 1, needs_.longest_interval);
    }
    --count.uses;
  }
  return pass_for(read);
}

Pass Schedule::pass_for(const Presence& present) {
  double all = 0;
  double due = 0;
  double due_next = 0;
  for (const auto& [place, bytes] : present) {
    const Count& count = counts_[place];
    all += static_cast<double>(bytes);
    if (count.uses >= count.due) due += static_cast<double>(bytes);
    if (count.uses + 1 >= count.due) due_next += static_cast<double>(bytes);
  }
  if (due > due_share * all) return Pass::sample;
  return due_next > due_share * all ? Pass::prelude : Pass::plain;
}

bool Schedule::may_interrupt(std::uint64_t pass) const {
  return interrupts_paid_at_ <= pass + (most_interrupts_in_a_row - 1) * passes_an_interrupt;
}

void Schedule::interrupted(std::uint64_t pass) {
  interrupts_paid_at_ = std::max(interrupts_paid_at_, pass) + passes_an_interrupt;
}

bool Schedule::is_next_due(PlaceId place) const {
  const auto count = counts_.find(place);
  return count == counts_.end() || count->second.uses + 1 >= count->second.due;
}

bool Schedule::has_unsampled(const Presence& present) const {
  double all = 0;
  double unsampled = 0;
  for (const auto& [place, bytes] : present) {
    const auto count = counts_.find(place);
    all += static_cast<double>(bytes);
    if (count == counts_.end() || count->second.last == 0) unsampled += static_cast<double>(bytes);
  }
  return unsampled > due_share * all;
}

void Schedule::sampled(const Presence& present, const std::set<PlaceId>& reached) {
  cause_ = "schedule";
  for (const auto& [place, bytes] : present) {
    Count& count = counts_[place];
    if (!reached.contains(place) && ++count.misses <= most_misses) continue;
    if (reached.contains(place)) count.misses = 0;
    count.last = count.uses;
    count.due = count.uses + share_of(count.uses, needs_.growth - 1, needs_.longest_interval);
  }
}

void Schedule::hasten(const Presence& present, std::string_view cause) {
  for (const auto& [place, bytes] : present) {
    Count& count = counts_[place];
    const std::uint64_t rested =
        count.last + share_of(count.last, shortest_share, needs_.longest_interval / 2);
    // Two steps on at the soonest, which leaves one for the prelude.
    const std::uint64_t soon = std::max(count.uses + 2, rested);
    if (soon >= count.due) continue;
    count.due = soon;
    cause_ = cause;
  }
}

}  // namespace comet
