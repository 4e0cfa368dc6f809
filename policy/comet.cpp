#include "policy/comet.hpp"

#include <algorithm>
#include <cmath>

namespace comet {
namespace {

// Samples are far apart, so the newest weighs as much as all before it.
constexpr double newest_weight = 0.5;

double mean_magnitude(const Statistics& values) {
  return values.sum_magnitudes / static_cast<double>(values.count);
}

/// N times R: the samples in a batch, times the share of the input that is not zero.
double terms(const LayerSample& layer) {
  return static_cast<double>(layer.batch) * static_cast<double>(layer.input.non_zero) /
         static_cast<double>(layer.input.count);
}

}  // namespace

double published_deviation(const LayerSample& layer, double coefficient) {
  return coefficient * mean_magnitude(layer.output_gradient) * std::sqrt(terms(layer));
}

double spatial_deviation(const LayerSample& layer) {
  const double mean_square =
      layer.output_gradient.sum_squares / static_cast<double>(layer.output_gradient.count);
  return std::sqrt(mean_square * terms(layer) * static_cast<double>(layer.positions) / 3);
}

Finding Comet::learn(const Sample& sample) {
  for (const LayerSample& seen : sample.layers) {
    Layer& layer = layers_[seen.place];
    layer.about_to_be_sampled = false;
    if (seen.weight_gradient.count == 0) continue;
    layer.input_rms = std::sqrt(seen.input.sum_squares / static_cast<double>(seen.input.count));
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
    const double bound =
        sigma / (settings_.spatial_correction ? spatial_deviation(seen)
                                              : published_deviation(seen, settings_.coefficient));
    if (!is_usable_bound(bound)) continue;
    layer.bound = bound;
    layer.sigma = sigma;
  }
  return {};
}

// Adaptive compression.
Proposal Comet::propose(const Request& request) const {
  const auto is_convolution = [](const Reader& reader) { return reader.role == Role::convolution; };
  if (!std::ranges::all_of(request.readers, is_convolution)) return {};
  double bound = INFINITY;
  std::optional<double> fine_bound;
  for (const Reader& reader : request.readers) {
    const auto found = layers_.find(reader.place);
    if (found == layers_.end() || !found->second.bound) return cautious_proposal();
    const Layer& layer = found->second;
    bound = std::min(bound, *layer.bound);
    if (layer.about_to_be_sampled) fine_bound = cautious_bound * layer.input_rms;
  }
  Spec spec = spec_for({Treatment::Kind::absolute_bound, bound});
  if (settings_.lorenzo) {
    spec.lorenzo = true;
    spec.row_length =
        static_cast<std::uint32_t>(std::min<std::uint64_t>(request.readers.front().row_length, UINT32_MAX));
  }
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
