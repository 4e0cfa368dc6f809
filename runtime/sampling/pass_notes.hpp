// What the sampler has gathered of one backward pass.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "policy/noise_flow.hpp"
#include "policy/sample.hpp"
#include "policy/schedule.hpp"
#include "runtime/records/watch_list.hpp"

namespace comet {

struct PassNotes {
  struct Gradient {
    NoiseFlow::NodeId node = 0;
    std::uint64_t size = 0, pass = 0;
    bool is_input = false;
    std::vector<float> coordinates;
    std::optional<double> split_variance;
  };
  using Gradients = std::map<std::uint64_t, Gradient>;  ///< By parameter.

  void add_layer(LayerSample layer);
  /// Fills in the sample's parameters. `earlier_gradients` are those of the passes just before.
  void add_parameters(const Gradients& earlier_gradients);
  /// Takes the `lost` places out of the sample, which would make them look free of noise.
  void drop_lost();
  [[nodiscard]] bool teaches() const { return complete && !non_finite; }
  /// The places that a sample tells of.
  [[nodiscard]] std::set<PlaceId> reached() const;

  Pass pass = Pass::plain;
  std::uint64_t number = 0, step = 0;
  std::string cause;
  bool complete = false;
  bool is_urgent = false;  ///< Whether it is a sample that the next step must not start without.
  Presence present;
  Presence expected_nested;        ///< The part of `present` that passes inside this one are yet to save.
  bool reads_all_present = false;  ///< Whether it is known that none of them belongs to another pass.
  std::set<PlaceId> lost;          ///< Whose error could not be followed to the parameters.
  std::set<TensorId> perturbed;

  Gradients gradients;
  NoiseFlow flow;
  Sample sample;
  bool non_finite = false;
};

}  // namespace comet
