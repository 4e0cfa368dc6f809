// The part of Runtime that lets a recipe stand in for an idle tensor. The tap holds the recipe, and runs it.
//
// A recipe reads each of its sources as one more reader. That reader has no label until the recipe is proved,
// so the source waits, exact, for the proof.
#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <utility>

#include "codec/widths.hpp"
#include "policy/recipes/recipe.hpp"
#include "policy/recipes/trust.hpp"
#include "runtime/records/runtime.hpp"

namespace comet {
namespace {

// Once only autograd holds a source, nothing can change it. One that the program still holds after this many
// saves, as it does a residual stream, is trusted to its version counter, unless every bit is promised. A
// constant always is, as by the node that saved it.
constexpr ReaderId source_patience = 16;

bool tests_sign(const Interval& interval) { return interval.low == 0 && std::isnan(interval.high); }

}  // namespace

Reach Runtime::reach_for(std::size_t size) const {
  const bool is_large = size >= std::max<std::uint64_t>(settings_.min_tensor_size, smallest_recomputed);
  return is_large ? planner_.reach() : Reach::none;
}

bool Runtime::can_be_source(TensorId tensor) const {
  const Record& record = records_.at(tensor);
  return !record.is_released() && record.restorations() == 0;
}

bool Runtime::keeps_values(TensorId tensor) const {
  return std::ranges::any_of(records_.at(tensor).saves(), [](const Record::Save& save) {
    return !save.label || needs_values(*save.label);
  });
}

/// The place that would answer for it, of those that are known so far.
PlaceId Runtime::place_of_values(const Record& record) const {
  for (const Record::Save& save : record.saves()) {
    if (save.label && needs_values(*save.label)) return save.label->place;
  }
  return nowhere;
}

bool Runtime::pays(const Record& result, const Sources& sources) const {
  if (sources.kind != RecipeKind::optional) return true;
  if (sources.readers.size() != 1) return false;
  const Record& source = records_.at(sources.readers.front().tensor);
  return policy_.strategy().pays({place_of_values(result), place_of_values(source),
                                  result.size / size_of(result.type), source.size / size_of(source.type),
                                  sources.amplification});
}

void Runtime::mark_source(Handle handle) { records_.at(handle.tensor).mark_source(handle.reader); }

Runtime::Derivability Runtime::derivability(TensorId tensor, const Sources& sources) {
  using enum Derivability::Answer;
  const Record& record = records_.at(tensor);
  if (!record.is<state::InUse>()) return {no};
  const ReaderId age = last_reader_ - record.newest_reader();
  const bool may_wait = age < label_patience;
  const bool must_keep_bits = settings_.method == Method::lossless;
  const bool awaits_sources = !sources.are_idle && (must_keep_bits || age < source_patience);
  if (record.lacks_labels() || awaits_sources) return {may_wait ? not_yet : no};
  for (const Handle& handle : sources.readers) {
    if (!can_be_source(handle.tensor)) return {no};
    bool is_only_a_mask = true;
    for (const Record::Save& save : records_.at(handle.tensor).saves()) {
      is_only_a_mask &= save.reader == handle.reader || (save.label && !needs_values(*save.label));
      if (!save.label && !save.is_for_recipe) return {may_wait ? not_yet : no};
      if (save.label && (save.label->may_write || policy_.has_rule(save.label->place))) return {no};
    }
    // Its values would take more room than the result's, as those that go into a pool do.
    if (is_only_a_mask && sources.kind != RecipeKind::cheap && !must_keep_bits) return {no};
  }
  const std::span<const Reader> readers = labels_of(record);
  if (std::ranges::any_of(readers, [&](const Reader& each) { return policy_.has_rule(each.place); }))
    return {no};
  // COMET runs no convolution again. Nor is a GPU's sure to give the same bits a second time.
  if (sources.kind == RecipeKind::light_convolution && (must_keep_bits || settings_.method == Method::comet))
    return {no};
  const bool is_exact = must_keep_bits || sources.readers.empty();
  const bool needs_signs = !is_exact && sources.kind == RecipeKind::optional && sources.ends_in_relu &&
                           is_float(record.type) && !record.mixed_types;
  const auto is_other_test = [](const Reader& each) {
    return each.role == Role::interval && !tests_sign(each.interval);
  };
  if (needs_signs && std::ranges::any_of(readers, is_other_test)) return {no};
  auto reader = reader_of_sources(readers, is_exact, sources.kind, needs_signs);
  // A constant, such as a mask, is worth keeping exact only for a tensor that must be.
  if (!reader && sources.are_constants && sources.kind != RecipeKind::light_convolution)
    reader = reader_of_sources(readers, true);
  return reader ? Derivability{yes, *reader, pays(record, sources), needs_signs} : Derivability{no};
}

void Runtime::store_signs(TensorId tensor, const Buffer& buffer) {
  Record& record = records_.at(tensor);
  Device* device = devices_(buffer.device);
  if (device == nullptr || !device->accepts(buffer))
    throw Unavailable("a mask cannot be stored on this device");
  Spec spec{.encoding = Encoding::mask, .type = record.type};
  if (device->is_queued() || settings_.format == Format::fixed_rate) spec = at_fixed_rate(spec);
  auto signs = device->store(spec, buffer, {}).stored;
  if (!signs) throw Unavailable("a mask was not stored");
  const Ledger::Change change(ledger_, record);
  record.signs = std::move(signs);
}

void Runtime::restore_signs(TensorId tensor, const Buffer& target) const {
  const Record& record = records_.at(tensor);
  if (!record.signs || target.size != record.size) throw std::logic_error("no such mask");
  record.signs->restore(target);
}

bool Runtime::derive(TensorId tensor, RecipeKind kind, std::size_t own_bytes, double proof_seconds) {
  Record& record = records_.at(tensor);
  watch_.remove(record);
  record.choice = policy_.choose_nothing(labels_of(record));
  ledger_.note(Moment::Kind::idle, record);
  {
    const Ledger::Change change(ledger_, record);
    if (settings_.method == Method::observe) {
      record.keep({Reason::observing, own_bytes + (record.signs ? record.signs->footprint() : 0)});
    } else {
      record.derive(own_bytes);
    }
  }
  record.means = is_costly(kind) ? Means::costly_recipe : Means::cheap_recipe;
  planner_.note_shrunk(record.means, record.size, record.is_released() ? record.held() : own_bytes);
  record.encode_seconds += proof_seconds;
  ledger_.add_recomputing(proof_seconds);
  if (record.is_released()) ledger_.note(Moment::Kind::encoded, record, proof_seconds);
  return record.is_released();
}

void Runtime::begin_recomputing(TensorId tensor, const Buffer& home) {
  records_.at(tensor).timing = meter_.start(home);
}

void Runtime::note_recomputed(TensorId tensor, double seconds) {
  Record& record = records_.at(tensor);
  meter_.stop(std::move(record.timing), record.means, Phase::backward, record.size);
  watch_.add(record);
  {
    const Ledger::Change change(ledger_, record);
    record.note_restored();
  }
  ledger_.note(Moment::Kind::decoded, record, seconds);
}

}  // namespace comet
