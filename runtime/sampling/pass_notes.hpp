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
    std::vector<float> coordinates;
    std::optional<double> split_variance;
  };
  using Gradients = std::map<std::uint64_t, Gradient>;  ///< By parameter.

  void add_layer(LayerSample layer);
  /// Fills in the sample's parameters. `earlier_gradients` are those of the passes just before.
  void add_parameters(const Gradients& earlier_gradients);
  [[nodiscard]] bool teaches() const { return complete && !non_finite; }
  /// The places that a sample tells of.
  [[nodiscard]] std::set<PlaceId> reached() const;

  Pass pass = Pass::plain;
  std::uint64_t number = 0, step = 0;
  std::string cause;
  bool complete = false;
  bool is_urgent = false;  ///< Whether it is a sample that the next step must not start without.
  Presence present;
  std::set<TensorId> perturbed;

  Gradients gradients;
  NoiseFlow flow;
  Sample sample;
  bool non_finite = false;
};

}  // namespace comet
