// Describes each call of cross-entropy to the core. comet_runtime/_loss/ computes those that are to be lean.
#pragma once

#include "interposer/torch/python/module.hpp"

namespace comet::pytorch {

void define_loss(const python::Module& module);

}  // namespace comet::pytorch
