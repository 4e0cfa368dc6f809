// Shows the core's sampler those parts of a backward pass that it asks for. This changes nothing in the pass.
//
// A probe is the set of hooks on one pass. policy/probe/ decides where they go and what they do, the files
// here keep the books, and comet_runtime/_sampling/ does the arithmetic.
#pragma once

#include <memory>

#include "interposer/torch/pass_request.hpp"
#include "interposer/torch/python/module.hpp"

namespace comet::pytorch {

/// Tells the sampler that this thread is about to run a pass, and hooks what it asks for. It needs the tap's
/// lock, as does `finish_probe`.
void start_probe(const PassRequest& request);

struct ProbeOutcome {
  bool failed = false;  ///< If so, the pass must teach nothing.
  double seconds = 0;
};

/// Removes the hooks of the probe that this thread started, if there is one.
ProbeOutcome finish_probe();

struct NestedPass;
/// Extends the probe to a pass that the running node starts. Null if there is no need, or no way.
std::shared_ptr<NestedPass> start_nested_probe(const PassRequest& request);
/// `result` is what the engine returned, or empty if the pass failed.
void finish_nested_probe(NestedPass& pass, const Object& result);

/// Adds the functions that comet_runtime/_sampling/ and a compiled graph's probe call.
void define_sampling(const python::Module& module);

}  // namespace comet::pytorch
