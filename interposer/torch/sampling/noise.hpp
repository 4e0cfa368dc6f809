// Measures what compression does to the parameters' gradients, beside one real backward pass.
//
// At each node, each lossy tensor is perturbed by as much again, and the change in the node's results is
// found. These errors are summed, and carried on through the nodes upstream, which are linear in them.
#pragma once

#include "interposer/torch/sampling/errors.hpp"
#include "interposer/torch/sampling/rerun.hpp"

namespace comet::pytorch {

/// Pairs of each error and the gradient that it is in.
std::vector<Object> with_gradients(const Errors::Arrived& arrived, const Gradients& gradients);
/// The errors in `gradients`, which code that cannot be run again has made from those in the `known` pairs.
Gradients guess_errors(const std::vector<Object>& known, Gradients gradients);
/// Sends on what the node makes of the errors that have reached it: one for each of its inputs.
void pass_on(const Rerun& rerun, Gradients carried, Errors& errors);

/// Carries the errors that await a node through it, unless that cannot be done yet, or at all.
void carry_errors(const Rerun& rerun, Errors& errors);

/// As `Errors::deliver`, but up to the next layer, and while it stays this wide, the error is carried on at
/// once, ahead of the real gradient. So the two need never be held together.
void deliver_at_once(const PassGraph& pass, ErrorSource source, Input edge, Object error, Errors& errors);

/// Once a node has run: passes on the errors that still await it, and adds those of its own saved tensors.
void measure_noise(const Rerun& rerun, Errors& errors);

/// Tells the sampler of a `half_difference` of this leaf's gradient, unless it is None.
void add_split(const PassGraph& pass, const Input& leaf, const Object& split);

}  // namespace comet::pytorch
