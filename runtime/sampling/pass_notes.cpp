#include "runtime/sampling/pass_notes.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace comet {
namespace {

// The gradient of a model's input goes on to other weights, as in the earlier stages of a pipeline, whose own
// samples cannot see its error. So only this share of its variance is counted, which tightens its allowance.
constexpr double handed_on_share = 0.1;

}  // namespace

void PassNotes::add_layer(LayerSample layer) {
  non_finite |= layer.output_gradient.non_finite > 0 || layer.weight_gradient.non_finite > 0;
  sample.layers.push_back(std::move(layer));
}

void PassNotes::add_parameters(const Gradients& earlier_gradients) {
  const bool has_weights =
      std::ranges::any_of(gradients, [](const auto& each) { return !each.second.is_input; });
  for (const auto& [id, gradient] : gradients) {
    if (gradient.coordinates.empty()) continue;
    ParameterSample parameter{.id = id, .size = gradient.size, .split_variance = gradient.split_variance};
    const double spread =
        static_cast<double>(gradient.size) / static_cast<double>(gradient.coordinates.size());
    double energy = 0;
    for (const double value : gradient.coordinates) energy += value * value;
    parameter.energy = spread * energy;
    const auto earlier = earlier_gradients.find(id);
    if (earlier != earlier_gradients.end() && earlier->second.size == gradient.size) {
      double distance = 0;
      for (std::size_t index = 0; index < gradient.coordinates.size(); ++index) {
        distance += std::pow(double{gradient.coordinates[index]} - earlier->second.coordinates.at(index), 2);
      }
      // A second pass over a retained graph gives the same gradient, and tells nothing of batches.
      if (distance > 0) parameter.consecutive_variance = spread * distance / 2;
    }
    if (gradient.is_input && has_weights) {
      parameter.split_variance = parameter.consecutive_variance = handed_on_share * *parameter.energy;
    }
    parameter.noise = flow.take(gradient.node);
    sample.parameters.push_back(std::move(parameter));
  }
  // Ids are addresses, which differ from run to run, and the order changes the last digits of the bounds.
  std::ranges::stable_sort(sample.parameters, {},
                           [&](const ParameterSample& each) { return gradients.at(each.id).node; });
}

void PassNotes::drop_lost() {
  for (const PlaceId place : lost) {
    const auto probed = sample.places.find(place);
    if (probed == sample.places.end() || probed->second.failed) continue;
    sample.places.erase(probed);
    for (ParameterSample& parameter : sample.parameters) parameter.noise.erase(place);
  }
}

std::set<PlaceId> PassNotes::reached() const {
  std::set<PlaceId> places;
  if (!teaches()) return places;
  for (const auto& [place, probe] : sample.places) places.insert(place);
  for (const LayerSample& layer : sample.layers) places.insert(layer.place);
  return places;
}

}  // namespace comet
