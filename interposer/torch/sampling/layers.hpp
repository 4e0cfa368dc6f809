// Shows the sampler the operands of convolutions, fully connected layers and normalisations.
#pragma once

#include "interposer/torch/sampling/rerun.hpp"

namespace comet::pytorch {

/// Once a node has run. It does nothing unless the node is such a layer, and its input is probed.
void sample_layer(const Rerun& rerun);

}  // namespace comet::pytorch
