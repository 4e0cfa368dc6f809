#include "runtime/graph/use_order.hpp"

#include <algorithm>
#include <utility>

#include "policy/graph/readers.hpp"

namespace comet {
namespace {

// The first step may try many algorithms, so one sighting proves nothing.
constexpr unsigned least_repeats = 2;
// An activation that is needed again sooner would be back before its pages were free. A call may stand for
// little work or for much, and the program's own kernels lie between calls, so either measure will do.
constexpr CallTime long_enough{.calls = 6, .kernels = 16};
// One call to end the store in, one to prefetch after, and the reader.
constexpr std::uint64_t fewest_calls = 4;
// These bound the memory of a program whose shapes never repeat, or that reads one buffer for ever.
constexpr std::size_t most_histories = 1 << 16;
constexpr std::size_t most_uses = 64;

bool is_long(const CallTime& time) {
  return time.calls >= long_enough.calls ||
         (time.calls >= fewest_calls && time.kernels >= long_enough.kernels);
}

/// The table's roles hold for backward alone, and only of the tensor that forward had.
ActivationReader remember(const FieldUse& use, const LayerPosition& position) {
  ActivationReader reader{.op_name = use.op_name, .field_name = use.field_name, .is_kernel = use.is_kernel};
  if ((use.is_kernel ? position.direction() : use.direction) != Direction::backward) return reader;
  reader.site = position.current();
  if (!use.is_same_tensor) return reader;
  reader.op = use.op;
  reader.field = use.field;
  reader.role = use.op->role_of(use.field);
  return reader;
}

bool is_in_backward(const ActivationReader& reader) { return reader.site.has_value(); }

bool needs_values(const ActivationReader& reader) {
  return reader.role != Role::interval && reader.role != Role::shape;
}

/// As the step's graph would describe it, for a node whose neighbours are not known.
Reader describe(const ActivationReader& reader, const ActivationFacts& facts) {
  const SavedField field{.name = reader.field, .shape = facts.shape, .strides = facts.strides};
  return reader_of(Graph(1), Node{.op = reader.op}, field, {&field, 1});
}

}  // namespace

bool UseOrder::History::has_reader(const ActivationReader& reader) const {
  return std::ranges::find(all_readers, reader) != all_readers.end();
}

const UseOrder::History* UseOrder::find_known(const Lifetime& lifetime) const {
  const auto found = histories_.find(lifetime.key);
  return found != histories_.end() && found->second.repeats >= least_repeats ? &found->second : nullptr;
}

Lifetime UseOrder::begin(BufferId buffer, std::string_view field, const LayerPosition& position,
                         std::uint64_t kernels) {
  return {.buffer = buffer, .key = position.of_field(field), .start = {position.calls(), kernels}};
}

UseOrder::Outcome UseOrder::note_use(Lifetime& lifetime, const FieldUse& use, const LayerPosition& position,
                                     std::uint64_t kernels) {
  cancel_prefetch(lifetime);
  const bool has_reached_backward = std::ranges::any_of(lifetime.uses, is_in_backward);
  if (use.direction == Direction::forward && has_reached_backward && lifetime.uses.back().is_kernel) {
    learn(lifetime, false);  // The kernel has filled the buffer for this step.
    return {.was_expected = true, .has_ended = true};
  }
  if (lifetime.uses.empty()) {
    // Wraps to a long time if backward has a thread of its own.
    lifetime.until_first_use = {position.calls() - lifetime.start.calls, kernels - lifetime.start.kernels};
    lifetime.before_first_use =
        use.direction == Direction::backward ? position.previous() : position.current();
  }
  const ActivationReader reader = remember(use, position);
  if (lifetime.uses.size() < most_uses) lifetime.uses.push_back(reader);
  const History* history = find_known(lifetime);
  const Outcome outcome{
      .was_expected = history != nullptr && history->has_reader(reader),
      .has_ended = !use.is_kernel && (use.may_write || use.direction == Direction::forward)};
  if (outcome.has_ended) learn(lifetime, true);
  if (use.is_kernel && !has_reached_backward && !is_in_backward(reader)) {
    learn(lifetime, true);
    lifetime = {.buffer = lifetime.buffer,
                .key = lifetime.key ^ position.current_use(),
                .start = {position.calls(), kernels}};
  }
  return outcome;
}

void UseOrder::end(Lifetime& lifetime) {
  cancel_prefetch(lifetime);
  if (!lifetime.uses.empty()) learn(lifetime, false);  // In validation, nothing reads it.
}

void UseOrder::learn(const Lifetime& lifetime, bool has_other_use) {
  if (histories_.size() >= most_histories && !histories_.contains(lifetime.key)) return;
  History& history = histories_[lifetime.key];
  for (const ActivationReader& reader : lifetime.uses) {
    if (!history.has_reader(reader) && history.all_readers.size() < most_uses)
      history.all_readers.push_back(reader);
  }
  const bool lost_a_reader = lifetime.uses.size() == most_uses || history.all_readers.size() == most_uses;
  history.has_other_use |= has_other_use || lost_a_reader;
  if (std::ranges::none_of(lifetime.uses, is_in_backward)) return;
  history.repeats = lifetime.uses == history.latest_uses ? std::min(history.repeats + 1, least_repeats) : 1;
  history.latest_uses = lifetime.uses;
  // A profiler counts kernels during the first steps that a tap's own hooks, which take over, cannot see.
  history.until_first_use = {lifetime.until_first_use.calls,
                             std::max(history.until_first_use.kernels, lifetime.until_first_use.kernels)};
  history.before_first_use = lifetime.before_first_use;
}

bool UseOrder::is_past_last_use(const Lifetime& lifetime) const {
  const History* history = find_known(lifetime);
  return history != nullptr && lifetime.uses.size() >= history->latest_uses.size();
}

std::vector<Reader> UseOrder::readers_of(const Lifetime& lifetime, const ActivationFacts& facts,
                                         Policy& policy) {
  History& history = histories_.at(lifetime.key);
  if (history.number == 0) history.number = ++numbered_;
  // With no reader of its values it would become a mask, which an unforeseen reader could make no use of.
  const bool stays_exact = facts.is_program_data || std::ranges::none_of(history.all_readers, needs_values);
  std::vector<Reader> readers;
  for (const ActivationReader& known : history.all_readers) {
    Reader reader =
        stays_exact || known.role == Role::delicate ? Reader{.role = Role::delicate} : describe(known, facts);
    reader.may_test_signs = known.is_kernel;
    if (history.places.size() == readers.size()) {
      history.places.push_back(
          policy.add({"activation." + std::to_string(history.number), facts.source,
                      std::string(known.op_name), std::string(known.field_name), reader.role}));
    }
    reader.place = history.places[readers.size()];
    readers.push_back(reader);
  }
  return readers;
}

std::optional<Reason> UseOrder::reason_to_leave(const Lifetime& lifetime) const {
  const History& history = histories_.at(lifetime.key);
  if (history.has_other_use) return Reason::other_use;
  if (!is_long(history.until_first_use)) return Reason::short_lived;
  return std::nullopt;
}

void UseOrder::schedule_prefetch(Lifetime& lifetime) {
  prefetches_.schedule(lifetime.buffer, lifetime.prefetch_after,
                       histories_.at(lifetime.key).before_first_use);
}

}  // namespace comet
