#include "policy/graph/value_checks.hpp"

#include <algorithm>
#include <array>
#include <cmath>

namespace comet {
namespace {

using enum Measurement::Kind;

// At this RMS, the first bound moves attention's logits by 0.4.
constexpr double largest_logits = 32;
// A normalised tensor's RMS over its deviation.
constexpr double largest_offset = 8;
// A value this many times below the largest, which counts as 10 at least, is taken for a mask.
constexpr double mask_over_values = 100;
constexpr double least_scale_of_values = 10;
// The codec itself sets values below this aside.
constexpr double obvious_mask = -0x1p29;

std::optional<std::size_t> index_of(std::span<const SavedField> fields, std::string_view name) {
  const auto found = std::ranges::find(fields, name, &SavedField::name);
  return found == fields.end() ? std::nullopt : std::optional<std::size_t>(found - fields.begin());
}

/// Backward computes the logits again, and exponentiates them against an exact normaliser.
bool has_large_logits(const Node& node, std::span<const SavedField> fields, std::size_t index,
                      const Measure& measure) {
  const auto query = index_of(fields, "query");
  const auto key = index_of(fields, "key");
  if (!query || !key || (index != query && index != key)) return false;
  const auto figures =
      measure(std::array{Measurement{root_mean_square, *query}, Measurement{root_mean_square, *key}});
  const double scale = node.setting("scale").value_or(Setting{}).first;
  const double over_usual_scale =
      scale != 0 ? scale * std::sqrt(static_cast<double>(fields[index].shape.back())) : 1;
  return !figures.empty() && figures[0] * figures[1] * over_usual_scale > largest_logits;
}

/// A bound follows the RMS, but a normalisation sees only the deviation from the mean.
bool is_far_from_zero(std::span<const SavedField> fields, std::size_t index, const Measure& measure) {
  auto inverse_deviations = index_of(fields, "result2");
  if (!inverse_deviations) inverse_deviations = index_of(fields, "result1");  // Where there is no mean.
  if (!inverse_deviations) return false;
  const auto figures =
      measure(std::array{Measurement{root_mean_square, index}, Measurement{median, *inverse_deviations}});
  return !figures.empty() && figures[0] * figures[1] > largest_offset;
}

bool holds_mask(std::size_t index, const Measure& measure) {
  const auto figures = measure(std::array{Measurement{least, index}, Measurement{most, index}});
  return !figures.empty() && figures[0] > obvious_mask &&
         figures[0] < -mask_over_values * std::max(figures[1], least_scale_of_values);
}

}  // namespace

std::optional<Role> role_from_values(const Node& node, Role role, std::span<const SavedField> fields,
                                     std::size_t index, const Measure& measure) {
  if (role == Role::attention && has_large_logits(node, fields, index, measure)) return Role::delicate;
  if ((role == Role::batch_norm || role == Role::layer_norm) && is_far_from_zero(fields, index, measure)) {
    return Role::unknown;
  }
  if ((role == Role::product || role == Role::smooth) && holds_mask(index, measure)) return Role::pointwise;
  return std::nullopt;
}

}  // namespace comet
