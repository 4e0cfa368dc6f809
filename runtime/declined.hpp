#pragma once

namespace comet {

/// A base of what a tap's allocator throws when it has no memory to spare for a store. That is no fault, so
/// the tensor stays as it is without a warning.
struct Declined {};

}  // namespace comet
