// Where the calling thread is in its network.
#pragma once

#include "runtime/graph/layer_position.hpp"

namespace comet::tap {

inline thread_local constinit LayerPosition position;

}  // namespace comet::tap
