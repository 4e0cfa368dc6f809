// Asks the core for a recipe when a tensor is first saved, and ties that to PyTorch's tensors and operators.
// All of it needs the tap's lock, and `Unseen`.
#pragma once

#include "interposer/torch/graph/autograd.hpp"
#include "interposer/torch/hooks/saved.hpp"

namespace comet::pytorch {

/// `saved` has just been made of `tensor`, and all before the node that saves it has joined the graph. If it
/// is that node's own result, it is only noted as a source for others.
void plan_for_input(Saved& saved, const Object& tensor, const Input& producer, const Object& frame);
/// For a node's own result, once the node has joined the graph.
void plan_for_result(Saved& saved, const Reached& producer);

/// Before PyTorch 2.10, a node shows what it saved only through its unpack hook, so that must be known to be
/// ours.
void note_saving_node(NodeNumber number);

/// `saved` has just been made of `tensor`. If that may be a layer's frozen weight, this notes the layer's
/// bias, which is in no graph.
void note_frozen_bias(Saved& saved, const Object& tensor);

/// Makes what is to be computed again from weights, and keeps it. `optimizer` is about to change them.
void keep_what_weights_make(const Object& optimizer);

}  // namespace comet::pytorch
