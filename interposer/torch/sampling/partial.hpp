// Samples a pass that is asked for only some gradients as though it gave every weight that it meets one.
// Otherwise a layer's input, which only its weight's gradient reads, would look free of noise.
//
// The weight passes that follow an input pass read the same tensors and the same gradients, errors included.
// So this measures the whole of a split backward pass, and nothing has to be kept from one part of it to the
// next.
#pragma once

#include <functional>

#include "interposer/torch/sampling/rerun.hpp"

namespace comet::pytorch {

/// A node that is called during a pass computes only the results that this pass wants. This runs `work` where
/// it computes all. The tap's lock must not be held. `gradients` are those that the running node was given.
void with_all_results(const Gradients& gradients, const std::function<void()>& work);

/// Within `with_all_results`: `results`, with those that the pass left out.
Gradients complete_results(const Rerun& rerun, Gradients results);

/// What `with_all_results` hands to Python.
struct Deferred {
  std::function<void()> work;
};

}  // namespace comet::pytorch
