// One tile, coded by whichever form and encoding suits it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "codec/host/kernels.hpp"

namespace comet::host {

struct Tile {
  const Spec& spec;
  const Kernels& kernels;
  std::uint64_t first;  ///< The index in the tensor of its first value.
  std::uint32_t count;
  /// A whole tile of the tensor that is needed soon; null if there is none.
  const std::byte* upcoming = nullptr;
  float* largest = nullptr;  ///< As `comet::encode` takes it.

  void note_largest(float found) const {
    if (largest != nullptr) *largest = format::greater(*largest, found);
  }

  [[nodiscard]] std::size_t value_size() const { return size_of(spec.type); }

  /// The upcoming tile from half number `half` on, where each half takes a fetch for each row.
  [[nodiscard]] Upcoming fetch(std::size_t half) const {
    if (upcoming == nullptr) return {};
    const std::size_t stride = row_size * value_size() / 2;
    return {upcoming + half * tile_rows * stride, stride};
  }
};

/// Holds a whole tile of any type, or any attempt at coding one.
struct alignas(64) TileBytes : std::array<std::byte, tile_size * sizeof(std::uint64_t) + 1024> {};

/// Returns the bytes written, which are whole words.
std::size_t encode_tile(const Tile& tile, const std::byte* values, TileBytes& out);

[[nodiscard]] bool decode_tile(const Tile& tile, std::span<const std::byte> stored, std::byte* values);

/// Writes what decoding the encoded tile would give. `out` may be `values`.
void perturb_tile(const Tile& tile, const std::byte* values, std::byte* out);

/// The values of a whole tile as float32: in place if they are already, otherwise in `buffer`.
const float* as_floats(const Tile& tile, const std::byte* values, Floats& buffer);

/// `values` itself if the tile is whole; otherwise a copy in `buffer`, padded with zeros.
const std::byte* padded(const Tile& tile, const std::byte* values, TileBytes& buffer);

}  // namespace comet::host
