// Hands the core each node once it is complete, with the tensors that it saved.
//
// A pack hook is told only the tensor. But the node that saves it has the newest number, and once a later
// tensor leads back to that node, its fields can be read.
#pragma once

#include <span>

#include "interposer/torch/graph/autograd.hpp"
#include "interposer/torch/hooks/saved.hpp"

namespace comet::pytorch {

// Both need the tap's lock and `Unseen`. `next` is the number that this thread's next node will get.

/// During forward, from the producer of a tensor that is being saved. The node `incomplete` is still being
/// built.
void extend_graph(const Object& producer, const Input& as_input, NodeNumber incomplete, NodeNumber next);
/// From the nodes at which a backward pass starts.
void complete_graph(std::span<const Object> roots, NodeNumber next);

}  // namespace comet::pytorch
