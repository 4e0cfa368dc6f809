#include "runtime/records/ledger.hpp"

#include <algorithm>
#include <new>
#include <utility>

namespace comet {
namespace {

// A program that runs forward passes and never a backward one must not grow a timeline for ever.
constexpr std::size_t most_moments = std::size_t{1} << 16;

const char* name_of(const Spec& spec) {
  switch (spec.encoding) {
    case Encoding::mask:
      return "mask";
    case Encoding::window_index:
      return "window_index";
    case Encoding::bounded:
      return spec.width != 0 ? "fixed_rate" : spec.lorenzo ? "lorenzo" : "bounded";
    case Encoding::pointwise:
      return "pointwise";
    case Encoding::autoquant:
      return "autoquant";
    case Encoding::autoquantz:
      return "autoquantz";
    case Encoding::minifloat:
      return spec.minifloat == Minifloat::fp16 ? "fp16" : spec.minifloat == Minifloat::fp10 ? "fp10" : "fp8";
    case Encoding::exact:
      break;
  }
  return "exact";
}

/// Under `observe`: what it would take if `auto` were in effect.
std::size_t estimate_of(const Record& record) {
  const auto* kept = record.as<state::Kept>();
  return kept != nullptr ? kept->estimate.value_or(record.size) : record.size;
}

PlaceEvent first_sight(const Record& record, PlaceId id, const Policy& policy) {
  const Place& place = policy.place(id);
  PlaceEvent event{.id = id,
                   .module = place.module,
                   .source = place.source,
                   .op = place.op,
                   .field = place.field,
                   .role = std::string(name_of(place.role)),
                   .shape = record.shape,
                   .type = record.type_name,
                   .encoding = "none",
                   .figures = policy.strategy().figures(id)};
  if (const auto share = event.figures.extract("noise_share")) event.noise_share = share.mapped();
  return event;
}

}  // namespace

void Ledger::count(const Record& record, std::uint64_t sign) noexcept {
  plain_ += sign * record.size;
  const std::size_t held = record.held();
  held_ += sign * held;
  if (!record.is_decided()) return;
  saved_ += sign * record.size;
  stored_ += sign * held;
  if (record.is_derived()) recomputed_ += sign * record.size;
  if (record.is<state::Restored>()) restored_ += sign * record.size;
  if (const Move* move = record.move()) moved_ += sign * move->bytes_away();
  estimated_ += sign * estimate_of(record);
  if (const auto* kept = record.as<state::Kept>()) {
    estimating_ |= kept->estimate.has_value();
    (kept->is_away ? moved_ : uncompressed_[static_cast<std::size_t>(kept->reason)]) += sign * record.size;
  }
}

Holdings Ledger::holdings() const {
  return {.plain = plain_,
          .held = held_,
          .resting = stored_ - restored_,
          .spared = uncompressed_[static_cast<std::size_t>(Reason::within_budget)]};
}

void Ledger::note(Moment::Kind kind, const Record& record, double duration) noexcept {
  if (kind == Moment::Kind::encoded) ++totals_.tensors_stored;
  if (kind == Moment::Kind::decoded) {
    (record.is_derived() ? totals_.recompute_seconds : totals_.decode_seconds) += duration;
  }
  if (!detailed_) return;
  if (kind == Moment::Kind::decoded) {
    const auto place = places_.find(record.choice.place);
    if (place != places_.end()) place->second.decode_seconds += duration;
  }
  add_moment({.kind = kind,
              .duration = duration,
              .tensor = record.id,
              .place = record.choice.place,
              .bytes = kind == Moment::Kind::encoded ? record.held() : record.size});
}

void Ledger::add_moment(Moment moment) noexcept {
  if (!detailed_ || timeline_.size() >= most_moments) return;
  moment.seconds = step_clock_.seconds() - moment.duration;
  moment.plain_bytes = plain_;
  moment.held_bytes = held_;
  try {
    timeline_.push_back(moment);
  } catch (const std::bad_alloc&) {
    detailed_ = false;
  }
}

void Ledger::begin_step(bool detailed) {
  detailed_ = detailed;
  step_clock_ = {};
  places_.clear();
  largest_in_use_.reset();
  timeline_.clear();
}

StepEvent Ledger::begin_backward() {
  add_moment({.kind = Moment::Kind::backward});
  last_step_ = {.step = ++totals_.steps,
                .saved_bytes = saved_,
                .stored_bytes = stored_,
                .estimated_bytes = estimating_ ? std::optional(estimated_) : std::nullopt,
                .uncompressed = uncompressed_,
                .in_use_bytes = plain_ - saved_,
                .encode_seconds = totals_.encode_seconds,
                .decode_seconds = totals_.decode_seconds,
                .sampling_seconds = totals_.sampling_seconds,
                .recomputed_bytes = recomputed_,
                .recompute_seconds = totals_.recompute_seconds,
                .moved_bytes = moved_,
                .device_peak_bytes = device_peak_};
  return last_step_;
}

void Ledger::describe_in_use(const Record& record, const Policy& policy) {
  if (largest_in_use_ && largest_in_use_->saved_bytes >= record.size) return;
  // No encoding has been chosen, and so no place: its first reader stands for it.
  largest_in_use_ = first_sight(record, record.first_place(), policy);
  largest_in_use_->tensors = 1;
  largest_in_use_->saved_bytes = largest_in_use_->stored_bytes = record.size;
}

void Ledger::describe(const Record& record, const Policy& policy) {
  if (!record.is_decided()) {
    describe_in_use(record, policy);
    return;
  }
  const PlaceId id = record.choice.place;
  auto entry = places_.find(id);
  if (entry == places_.end()) entry = places_.emplace(id, first_sight(record, id, policy)).first;
  PlaceEvent& event = entry->second;
  ++event.tensors;
  event.saved_bytes += record.size;
  event.stored_bytes += record.held();
  event.encode_seconds += record.encode_seconds;
  if (record.reason()) event.reason = record.reason();
  if (estimating_) event.estimated_bytes = event.estimated_bytes.value_or(0) + estimate_of(record);
  if (record.largest_error) event.largest_error = std::max(event.largest_error, record.largest_error);
  for (const Record::Save& save : record.saves()) {
    const PlaceId reader = save.label.value_or(Reader{}).place;
    const Place& place = policy.place(reader);
    if (place.field == kernel_field && !policy.has_rule(reader) &&
        std::ranges::count(event.kernels, place.op) == 0)
      event.kernels.push_back(place.op);
  }
  if (record.is_derived()) event.encoding = "recomputed";
  if (record.stored() == nullptr) return;
  const Spec& spec = record.choice.spec;
  event.encoding = name_of(spec);
  if (spec.width != 0) event.figures["width"] = spec.width;
  if (spec.bound > 0) {
    (spec.bound_kind == BoundKind::absolute ? event.absolute_bound : event.relative_bound) = spec.bound;
  }
}

void Ledger::describe(KernelLog kernels) {
  const double now = step_clock_.seconds();
  for (KernelLog::Launch& launch : kernels.order) launch.seconds += now;
  kernels_ = std::move(kernels);
}

DetailEvent Ledger::take_detail() {
  DetailEvent detail{.step = totals_.steps,
                     .timeline = std::exchange(timeline_, {}),
                     .largest_in_use = largest_in_use_,
                     .kernels = std::exchange(kernels_, {})};
  // A tensor's place is known only once it is idle, so its earlier moments take it from a later one.
  std::map<TensorId, PlaceId> place_of;
  for (const Moment& moment : detail.timeline) place_of[moment.tensor] = moment.place;
  for (Moment& moment : detail.timeline) moment.place = place_of[moment.tensor];
  for (auto& [id, event] : places_) detail.places.push_back(std::move(event));
  return detail;
}

}  // namespace comet
