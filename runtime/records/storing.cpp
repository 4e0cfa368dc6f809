// The part of Runtime that takes an idle tensor from the policy's choice to a stored copy, or to a reason.
#include <algorithm>
#include <stdexcept>
#include <utility>

#include "runtime/declined.hpp"
#include "runtime/host/page_pool.hpp"
#include "runtime/records/runtime.hpp"
#include "runtime/tiers/verbatim.hpp"

namespace comet {
namespace {

// An estimate from a few tiles is rough, so it rules out only what misses the limit by this factor.
constexpr double estimate_margin = 1.1;

Reason reason_for(Ground ground) {
  switch (ground) {
    case Ground::method:
      return Reason::low_ratio;
    case Ground::unknown_reader:
      return Reason::unknown_reader;
    case Ground::weight:
      return Reason::weight;
    case Ground::rule:
      return Reason::rule;
    case Ground::reader:
      break;
  }
  return Reason::must_be_exact;
}

bool is_lossy(const Spec& spec) {
  return spec.encoding != Encoding::exact && spec.encoding != Encoding::mask &&
         spec.encoding != Encoding::window_index;
}

/// Whether a tensor that is kept for this reason only failed to shrink.
bool may_move(std::optional<Reason> reason) {
  return reason == Reason::low_ratio || reason == Reason::must_be_exact || reason == Reason::unknown_reader ||
         reason == Reason::weight;
}

bool is_watched(const Choice& choice) { return choice.probe && is_lossy(choice.spec); }

}  // namespace

/// Takes a store one `step` further. Any failure leaves the original.
template <typename Step>
Verdict Runtime::advance(Record& record, const Buffer& buffer, Step step) {
  const Stopwatch clock;
  record.home = {.device = buffer.device, .stream = buffer.stream};
  record.means = victim_.means;
  auto timing = record.id == victim_.tensor ? meter_.start(buffer) : nullptr;
  {
    const Ledger::Change change(ledger_, record);
    record.size = buffer.size;
    try {
      apply(record, buffer, step());
    } catch (const Unavailable&) {
      record.keep({Reason::unsupported});
    } catch (const Declined&) {
      record.keep({Reason::device_full});
    } catch (const std::exception& error) {
      record.keep({Reason::fault});
      report_.warn("store", std::string("a tensor stays uncompressed: ") + error.what());
    }
  }
  const double seconds = clock.seconds();
  record.encode_seconds += seconds;
  ledger_.add_encoding(seconds);
  meter_.stop(std::move(timing), record.means, Phase::forward,
              record.size - std::min(record.size, record.held()));
  if (!record.is_decided()) return Verdict::wait;
  if (record.is<state::Stored>()) ledger_.note(Moment::Kind::encoded, record, seconds);
  follow_up(record);
  return record.is<state::Stored>() ? release_of(record) : Verdict::keep;
}

bool Runtime::wants_move(const Record& record) const {
  const bool is_wanted =
      settings_.offload == Offload::always || (record.id == victim_.tensor && victim_.means == Means::moving);
  return is_wanted && tiers_.has_room(record.home.device);
}

void Runtime::follow_up(Record& record) {
  const bool is_victim = record.id == victim_.tensor;
  // What a block is computed from tells nothing of the tensors that it stands in for.
  const bool is_typical = record.choice.probe || record.choice.spec.encoding != Encoding::pointwise;
  if (is_victim && is_typical) planner_.note_shrunk(victim_.means, record.size, record.held());
  if (record.is<state::Stored>() && wants_move(record)) {
    candidates_.forget(record.id);
    move(record);
  } else if (is_victim && (record.is<state::Stored>() || may_move(record.reason()))) {
    candidates_.add_movable(record);
  }
  if (settings_.offload == Offload::always && record.home.device == host_device &&
      settings_.offload_dir.empty() && main_device_ == host_device) {
    report_.warn("offload_dir",
                 "`offload: always` has nowhere to move tensors that are on the host; set an offload_dir");
  }
}

void Runtime::apply(Record& record, const Buffer& buffer, Outcome outcome) {
  if (const auto* declined = std::get_if<state::Kept>(&outcome)) {
    record.keep(*declined);
    return;
  }
  auto& result = std::get<StoreResult>(outcome);
  if (result.pending) {
    in_flight_.add(record);
    record.begin_encoding(buffer, std::move(result.pending));
    return;
  }
  const std::size_t taken = result.stored ? result.stored->footprint() : record.size;
  last_shares_[record.choice.place] = static_cast<double>(taken) / static_cast<double>(record.size);
  record.largest_error = result.largest_error;
  const Reason reason = reason_for(record.choice.ground);
  if (!result.stored && may_move(reason) && record.size >= page_size && wants_move(record)) {
    record.choice.spec = {.type = record.choice.spec.type};
    result.stored = store_verbatim(*devices_(buffer.device), buffer);
  }
  if (result.stored) {
    record.store(std::move(result.stored));
  } else {
    record.keep({reason});
  }
}

/// Most of a model's saved tensors can be small ones, so they cost no proposal and no reading of the clock.
void Runtime::keep_small(Record& record, const Buffer& buffer) {
  record.choice = policy_.choose_nothing(labels_of(record));
  const Ledger::Change change(ledger_, record);
  record.size = buffer.size;
  record.keep({record.choice.leave_alone ? Reason::rule : Reason::small});
}

Verdict Runtime::begin_store(Record& record, const Buffer& buffer, bool last_call) {
  ledger_.note(Moment::Kind::idle, record);
  if (buffer.size < std::max<std::uint64_t>(settings_.min_tensor_size, 1)) {
    keep_small(record, buffer);
    return Verdict::keep;
  }
  const Verdict verdict = advance(record, buffer, [&] { return try_store(record, buffer); });
  return verdict == Verdict::wait && last_call ? end_store(record, buffer, last_call) : verdict;
}

Verdict Runtime::end_store(Record& record, const Buffer& buffer, bool last_call) {
  Verdict verdict = Verdict::wait;
  while (verdict == Verdict::wait && wants_offer(record, last_call)) {
    Pending& pending = *record.as<state::Encoding>()->pending;
    obstacle_ = pending.is_ready() ? nullptr : pending.fence();
    if (obstacle_) return Verdict::blocked;
    in_flight_.remove(record);
    verdict = advance(record, buffer, [&] { return record.end_encoding()->finish(); });
  }
  return verdict;
}

std::span<const Reader> Runtime::labels_of(const Record& record) {
  labels_.clear();
  for (const Record::Save& save : record.saves()) labels_.push_back(save.label.value_or(Reader{}));
  return labels_;
}

void Runtime::choose_encoding(Record& record, const Buffer& buffer, const Device* device) {
  const DType type =
      record.mixed_types || buffer.size % size_of(record.type) != 0 ? DType::bits8 : record.type;
  const Traits traits{.is_queued = device != nullptr && device->is_queued(),
                      .is_boolean = !record.mixed_types && record.type_name == "bool",
                      .shape = record.shape};
  record.choice =
      policy_.choose(type, buffer.size / size_of(type), labels_of(record), seed_ + record.id, traits);
}

/// A departure at least doubles a place's margin, and a wide margin makes it exact. So the attempts end.
Runtime::Outcome Runtime::try_store(Record& record, const Buffer& buffer) {
  while (true) {
    try {
      if (std::optional<Outcome> outcome = attempt_store(record, buffer)) return std::move(*outcome);
    } catch (const DeviceFull&) {
      if (!mover_.give_back(record.id)) throw;
    }
  }
}

std::optional<Runtime::Outcome> Runtime::attempt_store(Record& record, const Buffer& buffer) {
  Device* device = devices_(buffer.device);
  choose_encoding(record, buffer, device);
  Choice& choice = record.choice;
  const auto probe = std::exchange(choice.probe, std::nullopt);  // Only what may be lossy is sampled.
  const bool is_provisional = std::exchange(choice.is_provisional, false);
  if (choice.leave_alone) return state::Kept{Reason::rule};
  if (device == nullptr || !device->accepts(buffer)) return state::Kept{Reason::unsupported};
  if (planner_.is_active() && record.id != victim_.tensor) {
    candidates_.spare(record);
    return state::Kept{Reason::within_budget};
  }
  const bool is_dense = is_lossy(choice.spec) || choice.spec.encoding == Encoding::exact;
  if (planner_.is_active() && victim_.means == Means::moving && is_dense) return StoreResult{};
  if (planner_.is_active() && victim_.means != Means::lossy_coding && is_lossy(choice.spec)) {
    candidates_.keep_exact(record);
    choice.would_wait = device->is_queued() && choice.spec.width != 0;
    choice.spec = {.type = choice.spec.type};
  } else {
    choice.probe = probe;
    choice.is_provisional = is_provisional;
  }
  if (!is_watched(choice)) return encode(record, buffer, *device);

  const auto has_departed = [&](const std::optional<Magnitudes>& tensor) {
    return tensor && policy_.note_magnitudes(choice, labels_of(record), *tensor);
  };
  if (!has_departed(device->take_magnitudes(choice.place))) {
    Outcome outcome = encode(record, buffer, *device);
    const auto* result = std::get_if<StoreResult>(&outcome);
    if (result == nullptr || !has_departed(result->magnitudes)) return outcome;
  }
  return std::nullopt;
}

Runtime::Outcome Runtime::encode(const Record& record, const Buffer& buffer, Device& device) {
  const Spec& spec = record.choice.spec;
  if (settings_.format == Format::fixed_rate && is_lossy(spec) && spec.width == 0) {
    report_.warn("format",
                 "`format: fixed_rate` cannot keep an absolute bound, and does not apply to comet, acgc or "
                 "gist; those tensors take the entropy format");
  }
  const auto size = static_cast<double>(buffer.size);
  const std::size_t limit = settings_.min_ratio > 0
                                ? static_cast<std::size_t>(size / std::max(settings_.min_ratio, 1e-3))
                                : SIZE_MAX;
  if (settings_.method == Method::observe) {
    const std::size_t estimate = record.choice.would_wait ? buffer.size : device.estimate(spec, buffer);
    return state::Kept{Reason::observing, estimate > limit ? buffer.size : estimate};
  }
  if (record.choice.would_wait) return StoreResult{};
  if (spec.encoding == Encoding::exact && limit != SIZE_MAX && !device.is_queued() &&
      static_cast<double>(device.estimate(spec, buffer)) > estimate_margin * static_cast<double>(limit)) {
    return StoreResult{};
  }
  StoreOptions options{limit, settings_.verify, is_lossy(spec) && ledger_.detailed()};
  if (const auto last = last_shares_.find(record.choice.place); last != last_shares_.end()) {
    options.expected = static_cast<std::size_t>(last->second * size);
  }
  if (const PlaceId place = record.choice.place; is_watched(record.choice)) {
    options.watch = Watch{place, policy_.drift().largest_expected(place)};
  }
  return device.store(spec, buffer, options);
}

}  // namespace comet
