// The two ends of a backward pass.
#pragma once

#include "interposer/torch/python/object.hpp"

namespace comet::pytorch {

/// Calls PyTorch's `run(*arguments, **keywords)`, whose first argument holds the outputs that the pass starts
/// from, and tells the core as the pass begins and ends.
python::Object run_backward(const python::Object& run, const python::Object& arguments,
                            const python::Object& keywords, bool creates_graph);

}  // namespace comet::pytorch
