// Gives Python the core's plans for a compiled graph.
//
// A plan's attributes are the members of its struct in policy/compiled/, with FX nodes in place of numbers.
#pragma once

#include "interposer/torch/python/module.hpp"

namespace comet::pytorch {

void define_compiled_plans(const python::Module& module);

}  // namespace comet::pytorch
