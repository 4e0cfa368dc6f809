#include "runtime/sampling/pass_notes.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace comet {

void PassNotes::add_layer(LayerSample layer) {
  non_finite |= layer.output_gradient.non_finite > 0 || layer.weight_gradient.non_finite > 0;
  sample.layers.push_back(std::move(layer));
}

void PassNotes::add_parameters(const Gradients& earlier_gradients) {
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
      parameter.consecutive_variance = spread * distance / 2;
    }
    parameter.noise = flow.take(gradient.node);
    sample.parameters.push_back(std::move(parameter));
  }
  // Ids are addresses, which differ from run to run, and the order changes the last digits of the bounds.
  std::ranges::stable_sort(sample.parameters, {},
                           [&](const ParameterSample& each) { return gradients.at(each.id).node; });
}

std::set<PlaceId> PassNotes::reached() const {
  std::set<PlaceId> places;
  if (!teaches()) return places;
  for (const auto& [place, probe] : sample.places) places.insert(place);
  for (const LayerSample& layer : sample.layers) places.insert(layer.place);
  return places;
}

}  // namespace comet
