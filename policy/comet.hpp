// COMET (Jin et al., VLDB 2022): an absolute bound on each convolution's activation, from its weights'
// momentum.
//
// Normalisation, activation and pooling layers are computed again by recipes. Where those make a
// convolution's input, it is the convolution before them whose result is stored, and so finely that the input
// keeps its bound.
#pragma once

#include <map>
#include <optional>

#include "policy/method.hpp"

namespace comet {

class Comet final : public Strategy {
 public:
  explicit Comet(const CometSettings& settings) : settings_(settings), interval_(settings.interval) {}

  [[nodiscard]] Proposal propose(const Request& request) const override;
  [[nodiscard]] Needs needs() const override {
    return {.layers = true, .growth = 3, .longest_interval = interval_};
  }
  void prepare(PlaceId place) override { layers_[place].about_to_be_sampled = true; }
  Finding learn(const Sample& sample) override;
  void forget(PlaceId place) override { layers_.erase(place); }
  [[nodiscard]] std::map<std::string, double> figures(PlaceId place) const override;

 private:
  struct Layer {
    std::optional<double> average_gradient;  ///< Stands in for a momentum that is out of reach.
    std::optional<double> bound;
    double sigma = 0;
    double input_rms = 0;
    double gain = 1;  ///< Of a batch norm: by how much it multiplies an error.
    bool about_to_be_sampled = false;
    std::map<std::string, double> figures;
  };

  /// The deviation of a weight gradient's error, for each unit of bound on the layer's input.
  [[nodiscard]] double deviation_of(const LayerSample& layer) const;
  /// Null until it has a bound.
  [[nodiscard]] const Layer* measured(PlaceId place) const;

  CometSettings settings_;
  std::uint64_t interval_;
  std::map<PlaceId, Layer> layers_;
};

}  // namespace comet
