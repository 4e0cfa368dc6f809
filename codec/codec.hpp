// The host codec. A tensor is cut into segments, which are coded independently, each on one thread.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "codec/spec.hpp"

namespace comet {

enum class Backend : std::uint8_t { simd, scalar };

/// Throws std::invalid_argument, with the reason, for a spec that makes no sense.
void validate(const Spec& spec);

/// The room that `encode` needs for `count` values, whatever they are. At a fixed rate, the exact size.
std::size_t max_encoded_size(const Spec& spec, std::size_t count);

/// Codes the segment that starts at value `first` of its tensor, a multiple of `tile_values`, and returns
/// the bytes written. `values` is aligned to its type, and the result is a multiple of 16.
/// Throws std::invalid_argument for a spec that makes no sense, for less room than `max_encoded_size`,
/// and at a fixed rate for an index other than 0 outside its window.
///
/// `bounded` raises `*largest` to the largest magnitude that it meets, masks and non-finite values aside. It
/// may pass over tiles that are kept exactly.
std::size_t encode(const Spec& spec, std::uint64_t first, std::span<const std::byte> values,
                   std::span<std::byte> out, Backend backend = Backend::simd, float* largest = nullptr);

/// Returns false, having touched nothing outside the two spans, if `stored` is not such a segment.
[[nodiscard]] bool decode(const Spec& spec, std::uint64_t first, std::span<const std::byte> stored,
                          std::span<std::byte> values, Backend backend = Backend::simd);

/// Writes what decoding the encoded `in` would give. `out` is as long as `in`, and may be `in` itself.
/// Throws as `encode` does.
void perturb(const Spec& spec, std::uint64_t first, std::span<const std::byte> in, std::span<std::byte> out,
             Backend backend = Backend::simd);

/// How a decoded segment differs from its original.
/// The errors are measured for the lossy encodings alone.
struct Deviation {
  double largest_error = 0;
  double squared_error = 0;
  bool promise_kept = true;  ///< Whether every value is as `spec` promises.
};

Deviation compare(const Spec& spec, std::uint64_t first, std::span<const std::byte> original,
                  std::span<const std::byte> decoded);

/// `compare`'s largest error alone, which at a fixed rate is far quicker to find than the promise is to
/// check.
double largest_error(const Spec& spec, std::uint64_t first, std::span<const std::byte> original,
                     std::span<const std::byte> decoded);

/// The name of the instruction set that `Backend::simd` runs on.
std::string_view simd_target();

}  // namespace comet
