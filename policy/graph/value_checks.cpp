#include "policy/graph/value_checks.hpp"

#include <algorithm>
#include <array>
#include <cmath>

namespace comet {
namespace {

using enum Measurement::Kind;

// At this RMS, the first bound moves attention's logits by 0.4.
constexpr double largest_logits = 32;
// From here on, a softmax may be so sharp that most of its gradient cancels.
constexpr double sharp_logits = 10;
// A normalised tensor's RMS over its deviation.
constexpr double largest_offset = 8;
// The same for the flattest channel, where channels lie side by side and so share a bound.
constexpr double largest_channel_offset = 64;
// Any other tensor's typical magnitude over its variation.
constexpr double largest_common_part = 16;
// An activation's slope changes within this distance from zero. A smaller input's error hardly moves it.
constexpr double width_of_bend = 4;
// Over fewer values a normalisation takes most of its gradient away again, and none of the error.
constexpr std::int64_t least_group = 16;
// Under this mean slope, as a share of the results' mean square, the first bound's error would rival the
// slope.
constexpr double least_slope = 0.15;
// A result this near to its limit came from a huge input, whose cause may magnify its error as well.
constexpr double at_limit = 1e-6;
// A constant factor's largest magnitude over its typical one.
constexpr double largest_spread = 100;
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
ValueFinding check_attention(const Node& node, std::span<const SavedField> fields, std::size_t index,
                             const Measure& measure) {
  const auto query = index_of(fields, "query");
  const auto key = index_of(fields, "key");
  if (!query || !key) return {};
  const auto figures =
      measure(std::array{Measurement{root_mean_square, *query}, Measurement{root_mean_square, *key}});
  if (figures.empty()) return {};
  const double scale = node.setting("scale").value_or(Setting{}).first;
  const double over_usual_scale =
      scale != 0 ? scale * std::sqrt(static_cast<double>(fields[*query].shape.back())) : 1;
  const double logits = figures[0] * figures[1] * over_usual_scale;
  if (logits > largest_logits && (index == query || index == key)) return {Role::delicate};
  return {.safeguard = logits > sharp_logits ? Safeguard::until_measured : Safeguard::none};
}

/// A bound follows the RMS, but a normalisation sees only the deviation from the mean.
std::optional<Role> role_before_normalisation(Role role, std::span<const SavedField> fields,
                                              std::size_t index, const Measure& measure) {
  auto inverse_deviations = index_of(fields, "result2");
  if (!inverse_deviations) inverse_deviations = index_of(fields, "result1");  // Where there is no mean.
  if (!inverse_deviations) return std::nullopt;
  const SavedField& input = fields[index];
  if (input.values() < least_group * fields[*inverse_deviations].values()) return Role::delicate;
  const auto figures =
      measure(std::array{Measurement{root_mean_square, index}, Measurement{median, *inverse_deviations},
                         Measurement{most, *inverse_deviations}});
  if (figures.empty()) return std::nullopt;
  // There the error in the layer before grows with the bound's square, which a sample does not expect.
  if (role == Role::batch_norm && figures[0] * figures[1] > largest_offset) return Role::delicate;
  const bool interleaves_channels =
      role == Role::batch_norm && input.strides.size() > 1 && input.strides[1] == 1;
  const bool is_unusual = figures[0] * figures[1] > largest_offset ||
                          (interleaves_channels && figures[0] * figures[2] > largest_channel_offset);
  return is_unusual ? std::optional(Role::unknown) : std::nullopt;
}

/// The slope is y (1 - y) for a sigmoid or a softmax, and 1 - y^2 for tanh. Where it has vanished, its error
/// has not.
ValueFinding check_saturation(const Node& node, Role role, std::size_t index, const Measure& measure) {
  const auto figures = measure(std::array{Measurement{root_mean_square, index}, Measurement{mean, index},
                                          Measurement{least, index}, Measurement{most, index}});
  if (figures.empty()) return {};
  const bool is_positive = node.op->is(trait::positive);
  const double mean_square = figures[0] * figures[0];
  const bool is_saturated = (is_positive ? figures[1] : 1) - mean_square < least_slope * mean_square;
  if (role == Role::pointwise) {
    const bool runs_over_few_values = std::round(1 / figures[1]) < least_group;  // A softmax sums to 1.
    return is_saturated || runs_over_few_values ? ValueFinding{Role::delicate} : ValueFinding{};
  }
  const bool reaches_limit = figures[3] > 1 - at_limit || figures[2] < (is_positive ? 0 : -1) + at_limit;
  return is_saturated || reaches_limit ? ValueFinding{Role::unknown} : ValueFinding{};
}

/// Whether most of its values' size, which sets its bound, is a common part that tells nothing.
bool is_nearly_constant(std::size_t index, double least_size, const Measure& measure) {
  const auto figures = measure(std::array{Measurement{typical, index}, Measurement{variation, index}});
  return !figures.empty() && figures[0] > std::max(largest_common_part * figures[1], least_size);
}

/// In a feature map, whose bound follows a tile's RMS, a few huge values cost the others their precision.
bool is_map_with_outliers(const SavedField& field, std::size_t index, const Measure& measure) {
  if (field.shape.size() <= 3) return false;
  const auto figures = measure(std::array{Measurement{typical, index}, Measurement{root_mean_square, index}});
  return !figures.empty() && figures[1] > largest_common_part * figures[0];
}

bool holds_mask(std::size_t index, const Measure& measure) {
  const auto figures = measure(std::array{Measurement{least, index}, Measurement{most, index}});
  return !figures.empty() && figures[0] > obvious_mask &&
         figures[0] < -mask_over_values * std::max(figures[1], least_scale_of_values);
}

bool is_spread_constant(const Node& node, std::span<const SavedField> fields, std::size_t index,
                        const Measure& measure) {
  if (!fields[index].is_constant || !node.op->is(trait::scales)) return false;
  const auto figures =
      measure(std::array{Measurement{typical, index}, Measurement{least, index}, Measurement{most, index}});
  if (figures.empty()) return false;
  const bool is_divisor = node.op->pole && fields[index].name == "other";
  if (is_divisor) return figures[1] < figures[0] / largest_spread;
  // A table of sines has tiny typical values, but magnifies nothing.
  const double largest = std::max(-figures[1], figures[2]);
  return largest > 1 && largest > largest_spread * figures[0];
}

}  // namespace

ValueFinding check_values(const Node& node, Role role, std::span<const SavedField> fields, std::size_t index,
                          const Measure& measure) {
  if (role == Role::batch_norm || role == Role::layer_norm) {
    return {role_before_normalisation(role, fields, index, measure)};
  }
  if (is_spread_constant(node, fields, index, measure)) return {Role::delicate, Safeguard::none, true};
  const bool is_formula = role == Role::product || role == Role::smooth;
  if (is_formula && holds_mask(index, measure)) return {Role::pointwise};
  ValueFinding finding;
  if (role == Role::attention) finding = check_attention(node, fields, index, measure);
  if ((is_formula || role == Role::pointwise) && node.op->is(trait::saturates)) {
    finding = check_saturation(node, role, index, measure);
  }
  // A softmax takes the common part of attention's operands away again.
  const bool may_meet_softmax =
      role == Role::attention || (role == Role::product && node.op->is(trait::layer));
  const bool is_activations_input = role == Role::smooth && !node.op->is(trait::saturates);
  if ((may_meet_softmax && is_nearly_constant(index, 0, measure)) ||
      (is_activations_input && (is_nearly_constant(index, width_of_bend, measure) ||
                                is_map_with_outliers(fields[index], index, measure)))) {
    finding.safeguard = Safeguard::until_measured;
  }
  return finding;
}

}  // namespace comet
