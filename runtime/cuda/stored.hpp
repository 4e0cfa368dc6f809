// A tensor's way into device memory of just the right size.
#pragma once

#include <cstddef>

#include "runtime/cuda/context.hpp"
#include "runtime/device.hpp"

namespace comet::cuda {

/// At a fixed rate it queues the encoding, and the result is complete. Otherwise the encoding goes to
/// scratch, and the result is pending. Finishing it reads the sizes, allocates and queues the compaction; or,
/// if scratch was too small, encodes once more.
///
/// The context and the spec's channel bounds must outlive the result.
StoreResult begin_store(Context& context, const Spec& spec, const Buffer& source, const StoreOptions& options,
                        const WatchArguments& watch, std::size_t segment_values);

}  // namespace comet::cuda
