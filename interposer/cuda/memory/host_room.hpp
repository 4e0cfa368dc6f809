// How much host memory the process could still take.
#pragma once

#include <cstdint>

namespace comet::tap {

/// The lesser of what the system and the container have left; 0 if the system does not tell.
std::uint64_t host_room();

}  // namespace comet::tap
