// The two ends of a backward pass.
#pragma once

#include "interposer/torch/python/object.hpp"
#include "runtime/records/record.hpp"

namespace comet::pytorch {

/// Calls `run(*arguments, **keywords)`, the `run_backward` of PyTorch's engine, and tells the core as the
/// pass begins and ends.
python::Object run_backward(const python::Object& run, const python::Object& arguments,
                            const python::Object& keywords);

/// A node reads this tensor in a pass that the core has not been told of, such as one that C++ code started.
void note_unannounced_read(TensorId tensor);

}  // namespace comet::pytorch
