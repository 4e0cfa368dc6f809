// The part of Runtime that lets a recipe stand in for an idle tensor. The tap holds the recipe, and runs it.
//
// A recipe reads each of its sources as one more reader. That reader has no label until the recipe is proved,
// so the source waits, exact, for the proof.
#include <algorithm>

#include "policy/recipes/recipe.hpp"
#include "policy/recipes/trust.hpp"
#include "runtime/records/runtime.hpp"

namespace comet {
namespace {

// Once only autograd holds a source, nothing can change it. One that the program still holds after this many
// saves, as it does a residual stream, is trusted to its version counter, unless every bit is promised. A
// constant always is, as by the node that saved it.
constexpr ReaderId source_patience = 16;

}  // namespace

Reach Runtime::reach_for(std::size_t size) const {
  const bool is_large = size >= std::max<std::uint64_t>(settings_.min_tensor_size, smallest_recomputed);
  return is_large ? planner_.reach() : Reach::none;
}

bool Runtime::can_be_source(TensorId tensor) const {
  const Record& record = records_.at(tensor);
  return !record.is_released() && record.restorations() == 0;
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
  // A constant, such as a mask, is worth keeping exact only for a tensor that must be.
  auto reader = reader_of_sources(readers, must_keep_bits || sources.readers.empty(), sources.kind);
  if (!reader && sources.are_constants) reader = reader_of_sources(readers, true);
  return reader ? Derivability{yes, *reader} : Derivability{no};
}

bool Runtime::derive(TensorId tensor, RecipeKind kind, std::size_t own_bytes, double proof_seconds) {
  Record& record = records_.at(tensor);
  watch_.remove(record);
  record.choice = policy_.choose_nothing(labels_of(record));
  ledger_.note(Moment::Kind::idle, record);
  {
    const Ledger::Change change(ledger_, record);
    if (settings_.method == Method::observe) {
      record.keep({Reason::observing, own_bytes});
    } else {
      record.derive(own_bytes);
    }
  }
  record.means = kind == RecipeKind::cheap ? Means::cheap_recipe : Means::costly_recipe;
  planner_.note_shrunk(record.means, record.size, own_bytes);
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
