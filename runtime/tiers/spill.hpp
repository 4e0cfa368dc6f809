// Takes a GPU's bytes through host memory to the tier behind that, once the host has no room for them.
#pragma once

#include "runtime/device.hpp"

namespace comet {

/// As `Tier::send`, for parts on `device`, whose number and stream `home` gives. The host waits for each copy
/// to and from the device.
std::unique_ptr<Parcel> spill(std::span<const Part> parts, Device& device, const Buffer& home,
                              Tier& behind_host);

}  // namespace comet
