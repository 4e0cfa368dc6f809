// Finds PyTorch's object for the earliest layer of a pass. That is done in every step, so it must be quick.
#pragma once

#include <span>
#include <vector>

#include "interposer/torch/hooks/saved.hpp"

namespace comet::pytorch {

/// Notes a shortcut to `source`, the node that computed `saved`, if it is among the first of a
/// forward pass. The shortcut lasts as long as `saved` does, so a graph that is dropped is still freed.
void note_shortcut(Saved& saved, const Object& source, const Input& as_input);

/// The earliest layer behind `roots`; or the roots themselves, if this thread's graph does not show the way.
std::vector<Object> approach_earliest_layer(std::span<const Object> roots);

}  // namespace comet::pytorch
