// A stored copy that is not compressed, so that a tensor which does not shrink can move all the same.
#pragma once

#include "runtime/device.hpp"

namespace comet {

/// The source may be freed at once, in its stream's order. The copy is restored on that stream alone.
std::unique_ptr<Stored> store_verbatim(Device& device, const Buffer& source);

}  // namespace comet
