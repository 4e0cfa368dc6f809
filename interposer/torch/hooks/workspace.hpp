// Gives up a field that its operator can compute again, such as the workspace of a fused LSTM layer.
#pragma once

#include "interposer/torch/graph/autograd.hpp"

namespace comet::pytorch {

/// For a node whose row names such a field. Under a lossy policy the core may then drop it, and if so
/// unpacking it runs the operator again. Needs the tap's lock and `Unseen`.
void drop_workspace(const Reached& reached);

}  // namespace comet::pytorch
