// The fixed-rate format on a GPU. Each call queues one kernel, and makes no other call to the driver.
#pragma once

#include <cstddef>

#include "runtime/cuda/segment.hpp"

namespace comet::cuda {

// `spec` has a width. `stored` is `max_encoded_size` bytes of device memory, aligned to 16. Both throw
// std::invalid_argument for a call that makes no sense. An index that the format cannot hold, or a code that
// no encoder writes, shows later in `Context::found_damage`.

void encode_fixed_rate(const Queue& queue, const Spec& spec, const Segment& source, std::byte* stored,
                       const WatchArguments& watch = {});
void decode_fixed_rate(const Queue& queue, const Spec& spec, const std::byte* stored, const Segment& target);

}  // namespace comet::cuda
