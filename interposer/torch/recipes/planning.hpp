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

/// Makes every copy of a weight that is to be computed again, and keeps it. An optimizer is about to change
/// weights.
void keep_weight_copies();

}  // namespace comet::pytorch
