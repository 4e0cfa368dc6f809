#include "policy/layer_noise.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace comet {
namespace {

double square(double value) { return value * value; }

double per_value(double sum, const Statistics& values) {
  return sum / static_cast<double>(std::max<std::uint64_t>(values.count, 1));
}

/// The error's variance over the mean square of the exact values. Zeros have no error.
double relative_variance(const Statistics& values, const LayerNoise::Lossy& lossy) {
  return square(lossy.bound) / 3 * per_value(static_cast<double>(values.non_zero), values);
}

/// Of the exact values.
double mean_square(const Statistics& values, const std::optional<LayerNoise::Lossy>& lossy) {
  const double measured = per_value(values.sum_squares, values);
  return lossy && lossy->is_decoded ? measured / (1 + relative_variance(values, *lossy)) : measured;
}

}  // namespace

LayerNoise::Mix LayerNoise::convolution(const LayerSample& layer, double inputs, double area,
                                        const std::optional<Lossy>& input) {
  const double power = mean_square(layer.input, input);
  const double variance = std::max(power - square(per_value(layer.input.sum, layer.input)), 0.0);
  const double exposure = layer.output_gradient.sum_squares * inputs * area;
  // An aligned error meets the part of a patch's variance that goes with the output. Neighbours are taken to
  // vary as one, and channels to lie midway, on a logarithmic scale, between that and independence.
  const double aligned_power =
      static_cast<double>(layer.batch * layer.positions) * variance / std::sqrt(inputs);
  // If a batch norm read this convolution's output, a centred error meets neither the patch's mean nor that
  // part of its variance. The output never explains all of a patch, so at least half is taken to be left.
  const bool feeds_batch_norm =
      std::exchange(batch_norm_result_, std::nullopt) == layer.output_gradient.sum_squares;
  const double centred_power = feeds_batch_norm ? variance * std::max(1 - 1 / std::sqrt(inputs), 0.5) : power;
  Mix noise;
  for (auto& [place, error] : carried_) {
    noise[place] =
        exposure * (error.white * power + error.centred * centred_power + error.aligned * aligned_power) +
        error.coherent * layer.weight_gradient.sum_squares;
    error.white += std::exchange(error.centred, 0);
    error.coherent += std::exchange(error.aligned, 0);
  }
  if (input) noise[input->place] += exposure * power * relative_variance(layer.input, *input);
  return noise;
}

// With s the inverse deviation, M the values of a channel and e the error:
//   dgamma is off by s * sum(dy * e),   dx by -gamma * s / M * (s * e * dgamma + normalised x * dgamma's
//   error).
LayerNoise::Mix LayerNoise::batch_norm(const LayerSample& layer, double inner,
                                       const std::optional<Lossy>& input) {
  Mix noise;
  batch_norm_result_ = layer.input_gradient.sum_squares;
  for (auto& [place, error] : carried_) {
    error.centred += std::exchange(error.white, 0);
    noise[place] = error.centred * layer.output_gradient.sum_squares +
                   (error.aligned + error.coherent) * layer.weight_gradient.sum_squares;
  }
  if (!input) return noise;
  // A bound follows the RMS of a tile, which is a channel's own only where its runs fill tiles.
  const double own_share = std::min(inner / tile_values, 1.0);
  const double whole = layer.input_gradient.sum_squares;
  Carried& error = carried_[input->place];
  for (const GroupSample& group : layer.groups) {
    const double power =
        own_share * mean_square(group.input, input) + (1 - own_share) * mean_square(layer.input, input);
    const double normalised =
        square(group.inverse_deviation) * power * relative_variance(group.input, *input);
    noise[input->place] += normalised * group.output_gradient.sum_squares;
    if (!(whole > 0)) continue;
    const double gain = per_value(square(group.scale * group.inverse_deviation), group.input) / whole;
    error.white += gain * normalised * square(group.scale_gradient);
    error.aligned += gain * normalised * group.output_gradient.sum_squares;
  }
  return noise;
}

// An error e in the output moves tanh's slope by 2 * y * e, and sigmoid's by less than e.
void LayerNoise::activation(const LayerSample& layer, const Lossy& output) {
  if (!(layer.input_gradient.sum_squares > 0)) return;
  const double power = mean_square(layer.input, output);
  carried_[output.place].white += std::max(4 * power, 1.0) * power * relative_variance(layer.input, output) *
                                  layer.output_gradient.sum_squares / layer.input_gradient.sum_squares;
}

}  // namespace comet
