// Finds what may be addresses of the device among bytes whose layout is not known.
#pragma once

#include <cstddef>

#include "interposer/cuda/calls/call.hpp"
#include "interposer/cuda/calls/operation.hpp"

namespace comet::tap {

/// Adds an operand for each word that could be an address.
void search_for_addresses(const void* start, std::size_t size, Access access, Operation& operation);

/// The same for the source of a copy, whose addresses are pinned. Throws if the source cannot be read safely.
void search_upload(const Call& copy, Operation& operation);

}  // namespace comet::tap
