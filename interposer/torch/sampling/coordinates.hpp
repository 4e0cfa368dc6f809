// Takes a few values of each parameter's gradient, from which the core estimates its variance.
#pragma once

#include <map>
#include <utility>
#include <vector>

#include "interposer/torch/sampling/pass_graph.hpp"
#include "runtime/sampling/sampler.hpp"

namespace comet::pytorch {

/// They gather where the gradients are, and go to the core in one piece for each stream.
class Coordinates {
 public:
  /// Of those of a node's results that go to leaves.
  void add(const PassGraph& pass, NodeNumber number, const std::vector<Object>& results);
  void send();

 private:
  struct Batch {
    Object stream;  ///< Empty on the host.
    std::vector<GradientPart> parts;
    std::vector<Object> values;
  };

  Batch& batch_for(const Object& gradient);

  std::map<std::pair<int, void*>, Batch> by_stream_;
};

}  // namespace comet::pytorch
