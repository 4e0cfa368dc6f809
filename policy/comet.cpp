#include "policy/comet.hpp"

#include <algorithm>
#include <cmath>

namespace comet {
namespace {

// Samples are far apart, so the newest weighs as much as all before it.
constexpr double newest_weight = 0.5;
// While a bound moves by more than this factor between two samples, their interval is halved; but only to
// this small a part, since a batch's own chance moves bounds too.
constexpr double large_move = 2;
constexpr std::uint64_t shortest_interval_divisor = 16;

double mean_magnitude(const Statistics& values) {
  return values.sum_magnitudes / static_cast<double>(values.count);
}

/// N times R: the samples in a batch, times the share of the input that is not zero.
double terms(const LayerSample& layer) {
  return static_cast<double>(layer.batch) * static_cast<double>(layer.input.non_zero) /
         static_cast<double>(layer.input.count);
}

/// The root mean square of a figure of a batch norm's channels; 1 for any other layer.
double over_channels(const LayerSample& layer, auto figure) {
  double sum = 0;
  for (const GroupSample& group : layer.groups) sum += std::pow(figure(group), 2);
  return layer.groups.empty() ? 1 : std::sqrt(sum / static_cast<double>(layer.groups.size()));
}

bool has_formula(const Reader& reader) {
  return !reader.serves && (reader.role == Role::convolution || reader.role == Role::batch_norm);
}

}  // namespace

// A batch norm's scale is a convolution of each channel alone, on an input that is already normalised.
double Comet::deviation_of(const LayerSample& layer) const {
  const Statistics& gradient = layer.output_gradient;
  const double normalising =
      over_channels(layer, [](const GroupSample& each) { return each.inverse_deviation; });
  if (settings_.spatial_correction) {
    // Independent, uniform errors add up over the output's positions as well.
    const double mean_square = gradient.sum_squares / static_cast<double>(gradient.count);
    return normalising * std::sqrt(mean_square * terms(layer) * static_cast<double>(layer.positions) / 3);
  }
  const double loss =
      settings_.loss == CometSettings::Loss::mean ? mean_magnitude(gradient) : layer.usual_largest_gradient;
  return normalising * settings_.coefficient * loss * std::sqrt(terms(layer));
}

const Comet::Layer* Comet::measured(PlaceId place) const {
  const auto found = layers_.find(place);
  return found != layers_.end() && found->second.bound ? &found->second : nullptr;
}

Finding Comet::learn(const Sample& sample) {
  bool has_moved = false;
  for (const LayerSample& seen : sample.layers) {
    Layer& layer = layers_[seen.place];
    layer.about_to_be_sampled = false;
    if (seen.weight_gradient.count == 0) continue;
    layer.input_rms = std::sqrt(seen.input.sum_squares / static_cast<double>(seen.input.count));
    layer.gain =
        over_channels(seen, [](const GroupSample& each) { return each.scale * each.inverse_deviation; });
    if (layer.bound && seen.achieved_deviation) {
      layer.figures = {{"predicted_deviation", layer.sigma},
                       {"achieved_deviation", *seen.achieved_deviation}};
    }
    // Parameter collection.
    const double gradient = mean_magnitude(seen.weight_gradient);
    layer.average_gradient = std::lerp(layer.average_gradient.value_or(gradient), gradient, newest_weight);
    // Gradient assessment.
    const double sigma = settings_.momentum_fraction * seen.momentum.value_or(*layer.average_gradient);
    // Activation assessment.
    const double bound = sigma / deviation_of(seen);
    if (!is_usable_bound(bound)) continue;
    has_moved |= layer.bound && std::max(bound / *layer.bound, *layer.bound / bound) > large_move;
    layer.bound = bound;
    layer.sigma = sigma;
  }
  const std::uint64_t shortest = std::max<std::uint64_t>(settings_.interval / shortest_interval_divisor, 1);
  interval_ = has_moved ? std::max(interval_ / 2, shortest) : settings_.interval;
  return {};
}

// Adaptive compression.
Proposal Comet::propose(const Request& request) const {
  const auto is_known = [](const Reader& reader) {
    return has_formula(reader) || (reader.serves && bears_bound(reader));
  };
  if (!std::ranges::all_of(request.readers, is_known) || std::ranges::none_of(request.readers, has_formula))
    return {};
  double bound = INFINITY;
  double gain = 1;
  std::optional<double> fine_bound;
  for (const Reader& reader : request.readers) {
    if (reader.serves) continue;
    const Layer* layer = measured(reader.place);
    if (layer == nullptr) return cautious_proposal();
    bound = std::min(bound, *layer->bound);
    if (reader.role == Role::batch_norm) gain = layer->gain;
    if (layer->about_to_be_sampled) fine_bound = cautious_bound * layer->input_rms;
  }
  for (const Reader& reader : request.readers) {
    if (const Layer* served = measured(reader.serves.value_or(nowhere)))
      bound = std::min(bound, *served->bound / gain);
  }
  Spec spec = spec_for({Treatment::Kind::absolute_bound, bound});
  if (settings_.lorenzo) predict_along_rows(spec, request.readers.front());
  Proposal proposal{spec, spec};
  // A sample measures the deviation by coding the restored values again. For that to show what the bound
  // does, they must still be close to the originals, and not lie on its grid.
  if (fine_bound) proposal.spec = spec_for({Treatment::Kind::absolute_bound, std::min(bound, *fine_bound)});
  return proposal;
}

std::map<std::string, double> Comet::figures(PlaceId place) const {
  const auto layer = layers_.find(place);
  return layer == layers_.end() ? std::map<std::string, double>{} : layer->second.figures;
}

}  // namespace comet
