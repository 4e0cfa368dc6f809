#include "policy/recipes/trust.hpp"

#include <algorithm>

namespace comet {
namespace {

constexpr int most_failures = 3;
// Whole proofs thin out as samples do.
constexpr std::uint64_t longest_interval = 1000;

bool bears_derived_error(const Reader& reader) {
  switch (reader.role) {
    case Role::shape:
    case Role::convolution:
    case Role::linear:
    case Role::product:
    case Role::batch_norm:
    case Role::layer_norm:
    case Role::smooth:
    case Role::attention:
      return true;
    default:
      return reader.follows_its_source;
  }
}

}  // namespace

bool needs_values(const Reader& reader) {
  return reader.role != Role::shape && reader.role != Role::interval;
}

std::optional<Reader> reader_of_sources(std::span<const Reader> readers, bool is_exact, RecipeKind kind,
                                        bool keeps_signs) {
  const auto has = [&](Role role) {
    return std::ranges::find(readers, role, &Reader::role) != readers.end();
  };
  if (std::ranges::none_of(readers, needs_values)) return std::nullopt;
  if (is_exact) return Reader{.role = has(Role::weight) ? Role::weight : Role::delicate};
  const auto bears_error = [&](const Reader& each) {
    if (each.role == Role::interval) return keeps_signs;
    return bears_derived_error(each) || (each.role == Role::pointwise && kind == RecipeKind::probabilities);
  };
  if (!std::ranges::all_of(readers, bears_error)) return std::nullopt;
  Reader reader{.role = has(Role::attention) ? Role::attention
                        : has(Role::linear)  ? Role::linear
                                             : Role::product};
  const auto has_only = [&](Role role) {
    return std::ranges::all_of(readers,
                               [&](const Reader& each) { return each.role == role || !needs_values(each); });
  };
  if ((kind == RecipeKind::light_convolution || kind == RecipeKind::convolution) &&
      has_only(Role::batch_norm)) {
    reader.role = Role::batch_norm;
  } else if (kind == RecipeKind::optional && has_only(Role::convolution)) {
    reader.role = Role::convolution;
  } else if (is_costly(kind) || has(Role::checkpoint)) {
    reader = {.role = Role::checkpoint, .follows_its_source = true};
  }
  const auto is_convolution = [](const Reader& each) {
    return each.role == Role::convolution && !each.serves;
  };
  const auto convolution = std::ranges::find_if(readers, is_convolution);
  const auto recipe =
      std::ranges::find_if(readers, [](const Reader& each) { return each.serves.has_value(); });
  reader.serves = convolution != readers.end() ? convolution->place
                  : recipe != readers.end()    ? recipe->serves
                                               : nowhere;
  reader.needs_sample = std::ranges::any_of(readers, &Reader::needs_sample);
  return reader;
}

Proof Trust::next_proof(std::uint64_t step, bool must_keep_bits, bool is_queued) {
  ++uses_;
  if (!first_step_) first_step_ = whole_at_ = step;
  if (step > whole_at_) {
    const std::uint64_t steps_done = whole_at_ - *first_step_ + 1;
    whole_at_ = std::max(step, whole_at_ + std::min((3 * steps_done + 1) / 2, longest_interval));
  }
  const bool is_certain = !is_proved_ || must_keep_bits || step == first_step_;
  return {.is_first = !is_proved_,
          .is_whole = is_certain || step == whole_at_,
          .may_wait = is_certain || !is_queued};
}

void Trust::note_success() {
  is_proved_ = true;
  failures_in_a_row_ = 0;
}

void Trust::note_failure(bool is_queued) {
  is_proved_ = false;
  is_retired_ |= is_queued || ++failures_in_a_row_ >= most_failures;
}

}  // namespace comet
