// Lets the runtime tell a lack of memory from a device's other failures.
#pragma once

namespace comet {

/// A second base of the exception that a device throws when it has no memory left.
struct DeviceFull {};

}  // namespace comet
