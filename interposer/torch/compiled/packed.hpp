// What a compiled graph's handle stands for: one activation, stored by the core or kept as a copy.
//
// Inductor overwrites a buffer once its last reader has run, and that holds for what `unpack` returns too. So
// neither side is ever left with memory that the other still has.
#pragma once

#include <vector>

#include "interposer/torch/python/module.hpp"

namespace comet::pytorch {

/// Python's `Packed`, for what `store_now` has returned.
python::Object make_packed(std::vector<python::Object> views);

void define_packed_tensors(const python::Module& module);

}  // namespace comet::pytorch
