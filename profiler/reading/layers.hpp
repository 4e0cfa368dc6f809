// The rows of the table of layers, in which a layer that repeats stands once.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "profiler/events.hpp"

namespace comet {

/// The sums of some places, and the other figures of the one that stores the most. If there are several,
/// `module` is a pattern. With `op` and `field` it matches these places and no other, as a rule would.
struct LayerRow : PlaceEvent {
  std::size_t places = 1;
};

/// "model.layers.3" for "model.layers.3.mlp.up_proj". Empty for a module that is in no list of blocks.
std::string block_of(const std::string& module);

/// Largest stored size first.
std::vector<LayerRow> layer_rows(const DetailEvent& detail, bool joins_repeats);

}  // namespace comet
