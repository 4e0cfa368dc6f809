// A fixed-rate segment on the host. These take what codec/codec.hpp has checked, in its rounding mode.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "codec/codec.hpp"
#include "codec/format/groups.hpp"

namespace comet::host {

/// Empty unless the encoding is `bounded`. It is the same in any rounding mode, and so serves a GPU's launch
/// too.
format::GroupCoder make_group_coder(const Spec& spec);

std::size_t fixed_rate_size(const Spec& spec, std::size_t count);

std::size_t encode_fixed_rate(const Spec& spec, std::uint64_t first, std::span<const std::byte> values,
                              std::byte* out, Backend backend, float* largest);
[[nodiscard]] bool decode_fixed_rate(const Spec& spec, std::uint64_t first, std::span<const std::byte> stored,
                                     std::span<std::byte> values, Backend backend);
void perturb_fixed_rate(const Spec& spec, std::uint64_t first, std::span<const std::byte> in, std::byte* out,
                        Backend backend);

}  // namespace comet::host
