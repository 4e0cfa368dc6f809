// What one sampled backward pass tells a method.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "codec/statistics.hpp"
#include "policy/ladder.hpp"
#include "policy/place.hpp"

namespace comet {

/// The values that one mean and one deviation normalise: a channel of batch norm, a row of layer norm.
struct GroupSample {
  Statistics input, output_gradient;
  double scale = 1;           ///< gamma
  double scale_gradient = 0;  ///< The sum of the output gradient times the normalised input.
  double inverse_deviation = 1;
};

/// One backward run of a convolution, a fully connected layer or a normalisation.
struct LayerSample {
  PlaceId place = nowhere;  ///< Of its input.
  std::uint64_t batch = 1;
  std::uint64_t positions = 1;  ///< Of the output, in one sample.
  double overlap = 1;           ///< Outputs that one input value feeds: kernel area over stride area.
  Statistics input, output_gradient, input_gradient, weight_gradient;
  double usual_largest_gradient = 0;  ///< The batch's mean of each sample's largest output gradient.
  std::optional<double>
      momentum;  ///< Mean magnitude as an average of gradients, where the optimizer's buffer is in reach.
  std::optional<double>
      achieved_deviation;  ///< RMS of the error that compression puts in the weight gradient.
  std::vector<GroupSample> groups;
  bool groups_persist = false;  ///< Whether the next batch has the same groups.

  /// From the sums of each sample of the batch.
  void set_output_gradient(std::span<const Statistics> by_sample) {
    for (const Statistics& each : by_sample) {
      output_gradient += each;
      usual_largest_gradient += each.largest_magnitude / static_cast<double>(by_sample.size());
    }
  }
};

/// A place whose tensors were perturbed by as much again as compression does.
struct ProbedPlace {
  double bound = 0, highest_bound = 0, swing = 1;
  bool in_effect = true;  ///< Whether the step really had this error, or a far smaller one.
  bool failed = false;    ///< Whether it made a gradient infinite or NaN.
  double values = 0;      ///< Those that a tighter bound costs bits for: in the entropy format, not zeros.
  Ladder ladder;
  double largest = 0;  ///< Of their magnitudes.
  bool starts_cautious = false;
};

struct ParameterSample {
  std::uint64_t id = 0;
  std::uint64_t size = 0;
  /// Two estimates of the gradient's variance between batches, summed over its values.
  std::optional<double> split_variance, consecutive_variance;
  /// The gradient's sum of squares: on average, its variance plus its mean's.
  std::optional<double> energy;
  std::map<PlaceId, double> noise;  ///< The squared error that each probed place adds.
};

struct Sample {
  std::vector<LayerSample> layers;
  std::map<PlaceId, ProbedPlace> places;
  std::vector<ParameterSample> parameters;
  /// Whether it was taken for its unusual values, so that it says little about the usual ones.
  bool only_tightens = false;
};

}  // namespace comet
