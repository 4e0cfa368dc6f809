// What the host needs to launch the kernels: their names, their arguments and the layout of scratch.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>

#include "codec/format/groups.hpp"
#include "codec/spec.hpp"
#include "codec/statistics.hpp"

// The tile kernels, in the order of `coder_of`. Each has an encoder and a decoder.
#define LIBCOMET_TILE_CODERS(X)         \
  X(exact8, Exact<std::uint8_t>)        \
  X(exact16, Exact<std::uint16_t>)      \
  X(exact32, Exact<std::uint32_t>)      \
  X(exact64, Exact<std::uint64_t>)      \
  X(window, Indices)                    \
  X(mask_f32, Mask<DType::float32>)     \
  X(mask_bf16, Mask<DType::bfloat16>)   \
  X(mask_f16, Mask<DType::float16>)     \
  X(lossy_f32, Lossy<DType::float32>)   \
  X(lossy_bf16, Lossy<DType::bfloat16>) \
  X(lossy_f16, Lossy<DType::float16>)

// The fixed-rate kernels, in the order of `fixed_rate_coder_of`.
#define LIBCOMET_FIXED_RATE_CODERS(X)         \
  X(groups_f32, Groups<DType::float32>)       \
  X(groups_bf16, Groups<DType::bfloat16>)     \
  X(groups_f16, Groups<DType::float16>)       \
  X(short_f32, ShortFloats<DType::float32>)   \
  X(short_bf16, ShortFloats<DType::bfloat16>) \
  X(short_f16, ShortFloats<DType::float16>)   \
  X(bits_f32, MaskBits<DType::float32>)       \
  X(bits_bf16, MaskBits<DType::bfloat16>)     \
  X(bits_f16, MaskBits<DType::float16>)       \
  X(flags, FlagBits)                          \
  X(places, WindowPlaces)

namespace comet::cuda {

#define LIBCOMET_NAME(name, Coder) #name,
inline constexpr std::array coder_names{LIBCOMET_TILE_CODERS(LIBCOMET_NAME)};
inline constexpr std::array fixed_rate_coder_names{LIBCOMET_FIXED_RATE_CODERS(LIBCOMET_NAME)};
#undef LIBCOMET_NAME

constexpr std::size_t coder_of(const Spec& spec) {
  const std::size_t size = size_of(spec.type);
  if (spec.encoding == Encoding::exact) return size == 8 ? 3 : size / 2;
  if (spec.encoding == Encoding::window_index) return 4;
  return (spec.encoding == Encoding::mask ? 5 : 8) + static_cast<std::size_t>(spec.type);
}

constexpr std::size_t fixed_rate_coder_of(const Spec& spec) {
  if (spec.encoding == Encoding::window_index) return 10;
  const auto type = static_cast<std::size_t>(spec.type);
  if (spec.encoding == Encoding::mask) return 6 + type;
  return (spec.encoding == Encoding::pointwise ? 3 : 0) + type;
}

/// Of every kernel. A block codes a tile, and a thread a row of it.
inline constexpr std::uint32_t block_threads = 128;
inline constexpr std::uint32_t warp_size = 32;
inline constexpr std::uint32_t block_warps = block_threads / warp_size;

/// The kernels divide by multiplying, which holds while channels and a window's extents stay under this.
inline constexpr std::uint64_t most_extent = std::uint64_t{1} << 30;

/// Tiles land in scratch in the order in which their blocks finish. All of these count words.
struct Scratch {
  static constexpr std::uint32_t chunk_tiles = 128;
  /// First a 64-bit cursor: words taken in its low half, tiles done in its high half.
  static constexpr std::uint32_t chunk_sizes = 4;
  /// The host zeroes this much before each launch.
  static constexpr std::uint32_t counters = chunk_sizes + max_segment_values / tile_values / chunk_tiles;

  std::uint32_t tiles;

  [[nodiscard]] constexpr std::uint32_t sizes() const { return counters; }
  [[nodiscard]] constexpr std::uint32_t offsets() const { return counters + tiles; }
  [[nodiscard]] constexpr std::uint32_t data() const { return counters + 2 * tiles; }
};

/// What the lossy encoders leave of a tensor's `Magnitudes`, as floats in pinned memory. These count words.
struct Findings {
  static constexpr std::uint32_t glimpse = 0;  ///< `typical` and `offset`, in one store.
  static constexpr std::uint32_t largest = 2;
  static constexpr std::uint32_t words = 4;
};

/// By default, nothing is written.
struct WatchArguments {
  std::uint32_t* findings = nullptr;
  /// Only `bounded` writes `Findings::largest`, and only a value above this.
  float largest_expected = std::numeric_limits<float>::infinity();
};

/// `comet_encode_*`, with a block for each tile of one segment. The channels' bounds are in device memory.
struct EncodeArguments {
  Spec spec;
  std::uint64_t first;
  const void* values;
  std::uint32_t count;
  std::uint32_t capacity;  ///< Words of tiles that scratch holds. Those that do not fit are still counted.
  std::uint32_t* scratch;
  std::uint32_t* total;  ///< Receives the words that all tiles take.
  WatchArguments watch;
};

/// `comet_compact`, with a warp for each tile. It writes the segment that the host's `encode` would.
struct CompactArguments {
  const std::uint32_t* scratch;
  std::uint32_t* stored;
  std::uint32_t tiles;
};

/// `comet_decode_*`, with a block for each tile.
struct DecodeArguments {
  Spec spec;
  std::uint64_t first;
  void* values;
  std::uint32_t count;
  std::uint32_t words;  ///< That may be read of `stored`.
  const std::uint32_t* stored;
  std::uint32_t* damaged;  ///< Set to 1 if a tile is not one that an encoder writes.
};

/// The fixed-rate encoders and decoders, with a block for each tile of one segment.
struct FixedRateArguments {
  Spec spec;
  format::GroupCoder coder;
  std::uint64_t key;  ///< Of the dither.
  std::uint64_t first;
  void* values;
  std::uint32_t count;
  std::uint32_t strip_words;
  std::uint32_t* stored;
  std::uint32_t* damaged;  ///< Set to 1 for a max-pool index that has no code, or a code that has no index.
  WatchArguments watch;
};

/// `comet_measure`, with a warp for each slice of each channel.
struct MeasureArguments {
  const void* values;
  std::uint64_t count, inner, channels;
  std::uint32_t slices;
  DType type;
  Statistics* parts;
};

/// `comet_add_parts`, with a warp for each channel: it adds up the slices that `comet_measure` wrote.
struct AddPartsArguments {
  const Statistics* parts;
  Statistics* sums;
  std::uint64_t channels;
  std::uint32_t slices;
};

/// The kernels as a fat binary, and the CUDA version that built it, such as 13000. Empty without a toolkit.
struct Image {
  std::span<const std::byte> bytes;
  int version = 0;
};

Image built_image();

}  // namespace comet::cuda
