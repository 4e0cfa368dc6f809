#include "codec/host/fixed_rate.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "codec/host/strips.hpp"
#include "codec/host/tile.hpp"
#include "codec/host/window.hpp"
#include "codec/validate.hpp"

namespace comet::host {
namespace {

using format::symbol_bits;

constexpr std::size_t word_size = sizeof(std::uint32_t);
constexpr std::size_t plane_bytes = format::plane_words * word_size;

float largest_of(DType type) {
  if (type == DType::float32) return std::numeric_limits<float>::max();
  return type == DType::bfloat16 ? 0x1.FEp127F : 65504;
}

/// Codes the tiles of one segment. Values come and go as whole tiles, and only their real strips are stored.
class TileCoder {
 public:
  TileCoder(const Spec& spec, Backend backend)
      : spec_(spec),
        kernels_(kernels_of(backend)),
        strip_kernels_(backend == Backend::simd ? simd_strip_kernels() : scalar_strip_kernels()),
        strip_bytes_(fixed_rate_size(spec, strip_size)),
        strip_{spec.type, spec.width, make_group_coder(spec), format::mix64(spec.seed), 0} {}

  void encode(std::uint64_t first, std::span<const std::byte> values, std::byte* out,
              float* largest = nullptr) {
    const Tile tile = tile_of(first, values);
    TileBytes buffer;
    const std::byte* whole = padded(tile, values.data(), buffer);
    if (spec_.encoding == Encoding::mask) return encode_mask(tile, whole, out);
    if (spec_.encoding == Encoding::window_index) return encode_window(tile, whole, out);
    for (std::size_t start = 0; start < tile.count; start += strip_size, out += strip_bytes_) {
      strip_.first_row = static_cast<std::uint32_t>((first + start) / row_size);
      encode_strip(whole + start * tile.value_size(), out);
    }
    if (largest == nullptr || spec_.encoding != Encoding::bounded) return;
    Floats floats;
    *largest =
        std::max(*largest, kernels_.largest({as_floats(tile, whole, floats), tile.count}, strip_.coder.huge));
  }

  bool decode(std::uint64_t first, const std::byte* in, std::span<std::byte> values) {
    const Tile tile = tile_of(first, values);
    TileBytes buffer;
    std::byte* whole = tile.count == tile_size ? values.data() : buffer.data();
    if (spec_.encoding == Encoding::mask) {
      decode_mask(tile, in, whole);
    } else if (spec_.encoding == Encoding::window_index) {
      if (!decode_window(tile, in, whole)) return false;
    } else {
      for (std::size_t start = 0; start < tile.count; start += strip_size, in += strip_bytes_) {
        strip_.first_row = static_cast<std::uint32_t>((first + start) / row_size);
        decode_strip(in, whole + start * tile.value_size());
      }
    }
    if (whole != values.data()) std::memcpy(values.data(), whole, values.size());
    return true;
  }

 private:
  [[nodiscard]] Tile tile_of(std::uint64_t first, std::span<const std::byte> values) const {
    return {spec_, kernels_, first, static_cast<std::uint32_t>(values.size() / size_of(spec_.type))};
  }

  void encode_strip(const std::byte* values, std::byte* out) const {
    StripSymbols symbols;
    if (spec_.encoding == Encoding::bounded) {
      StripHeaders headers;
      strip_kernels_.quantise_groups(strip_, values, headers, symbols);
      std::memcpy(out, headers.data(), sizeof headers);
      return strip_kernels_.split(symbols, strip_.width, out + sizeof headers);
    }
    StripSymbols low;
    strip_kernels_.shorten(strip_, values, symbols, low);
    strip_kernels_.split(symbols, std::min(strip_.width, symbol_bits), out);
    if (strip_.width > symbol_bits)
      strip_kernels_.split(low, strip_.width - symbol_bits, out + symbol_bits * plane_bytes);
  }

  void decode_strip(const std::byte* in, std::byte* values) const {
    StripSymbols symbols;
    if (spec_.encoding == Encoding::bounded) {
      StripHeaders headers;
      std::memcpy(headers.data(), in, sizeof headers);
      strip_kernels_.join(in + sizeof headers, strip_.width, symbols);
      return strip_kernels_.dequantise_groups(strip_, headers, symbols, values);
    }
    const std::uint32_t high_planes = std::min(strip_.width, symbol_bits);
    StripSymbols low;
    strip_kernels_.join(in, high_planes, symbols);
    strip_kernels_.join(in + high_planes * plane_bytes, strip_.width - high_planes, low);
    strip_kernels_.lengthen(strip_, symbols, low, values);
  }

  void encode_mask(const Tile& tile, const std::byte* values, std::byte* out) const {
    Bitmap bits;
    if (spec_.type == DType::bits8) {
      kernels_.differs(1, values, 0, bits);
    } else {
      Floats buffer;
      kernels_.inside(as_floats(tile, values, buffer), format::limits_of(spec_.interval), bits);
    }
    std::memcpy(out, bits.data(), fixed_rate_size(spec_, tile.count));
  }

  void decode_mask(const Tile& tile, const std::byte* in, std::byte* values) const {
    Bitmap bits{};
    std::memcpy(bits.data(), in, fixed_rate_size(spec_, tile.count));
    if (spec_.type == DType::bits8) return kernels_.select(1, bits, 0, 1, values);
    kernels_.select(tile.value_size(), bits, format::narrow(spec_.type, spec_.interval.outside),
                    format::narrow(spec_.type, spec_.interval.inside), values);
  }

  void encode_window(const Tile& tile, const std::byte* values, std::byte* out) const {
    const format::Places places = format::make_places(spec_.window);
    const auto* indices = reinterpret_cast<const std::uint64_t*>(values);
    TileArray<std::uint32_t> origins;
    find_origins(tile, origins);
    Symbols found;
    kernels_.find_places(places, origins.data(), indices, found);
    for (std::size_t start = 0; start < tile.count; start += strip_size, out += strip_bytes_) {
      StripSymbols symbols;
      std::uint64_t strays = 0;
      for (std::size_t i = 0; i < strip_size; ++i) {
        const std::uint32_t code = std::min<std::uint32_t>(found[start + i], format::stray_zero_code(places));
        strays |= found[start + i] == format::patch_symbol ? indices[start + i] : 0;
        symbols[i] = static_cast<std::uint16_t>(code << (symbol_bits - strip_.width));
      }
      if (strays != 0) require("a max-pool index lies outside its window");
      strip_kernels_.split(symbols, strip_.width, out);
    }
  }

  bool decode_window(const Tile& tile, const std::byte* in, std::byte* values) const {
    const format::Places places = format::make_places(spec_.window);
    Symbols codes{};
    for (std::size_t start = 0; start < tile.count; start += strip_size, in += strip_bytes_) {
      StripSymbols symbols;
      strip_kernels_.join(in, strip_.width, symbols);
      for (std::size_t i = 0; i < strip_size; ++i)
        codes[start + i] = symbols[i] >> (symbol_bits - strip_.width);
    }
    TileArray<std::uint32_t> origins;
    find_origins(tile, origins);
    auto* indices = reinterpret_cast<std::uint64_t*>(values);
    kernels_.find_indices(places, origins.data(), codes, indices);
    std::uint16_t highest = 0;
    for (std::size_t i = 0; i < tile.count; ++i) highest = std::max(highest, codes[i]);
    for (std::size_t i = 0; highest >= format::stray_zero_code(places) && i < tile.count; ++i) {
      if (codes[i] == format::stray_zero_code(places)) indices[i] = 0;
    }
    return highest <= format::stray_zero_code(places);
  }

  const Spec& spec_;
  const Kernels& kernels_;
  const StripKernels& strip_kernels_;
  std::size_t strip_bytes_;
  Strip strip_;
};

/// Calls `function(index of a tile's first value in the segment, its bytes)`.
template <class Byte, class Function>
void for_each_tile(DType type, std::span<Byte> values, Function function) {
  const std::size_t stride = tile_size * size_of(type);
  for (std::size_t at = 0; at < values.size(); at += stride)
    function(at / size_of(type), values.subspan(at, std::min(stride, values.size() - at)));
}

}  // namespace

format::GroupCoder make_group_coder(const Spec& spec) {
  if (spec.encoding != Encoding::bounded) return {};
  const format::Precision precision = format::precision_of(spec.type);
  const std::uint32_t step = 1U << (symbol_bits - spec.width);
  format::GroupCoder coder{.codes = 1U << spec.width,
                           .step = step,
                           .keep_positive = spec.keep_positive,
                           .stochastic_below = spec.keep_positive ? 0 : static_cast<float>(step) / 2,
                           .least_positive = precision.least_positive,
                           .largest = largest_of(spec.type),
                           .huge = precision.huge};
  for (std::uint32_t set_aside = 0; set_aside < coder.unit_scales.size(); ++set_aside) {
    if (set_aside + 2 > coder.codes) break;
    // One level is spare, for rounding.
    const std::uint64_t levels = (coder.codes - set_aside - 1) * coder.step - 1;
    // 2 / levels, rounded up in integers to at most 24 bits.
    const int shift = 22 + static_cast<int>(std::bit_width(levels));
    coder.unit_scales[set_aside] =
        std::ldexp(static_cast<float>(format::divide_up(std::uint64_t{1} << shift, levels)), 1 - shift);
  }
  return coder;
}

std::size_t fixed_rate_size(const Spec& spec, std::size_t count) {
  return format::divide_up<std::size_t>(count, strip_size) * format::strip_words(spec.encoding, spec.width) *
         word_size;
}

std::size_t encode_fixed_rate(const Spec& spec, std::uint64_t first, std::span<const std::byte> values,
                              std::byte* out, Backend backend, float* largest) {
  TileCoder coder(spec, backend);
  for_each_tile(spec.type, values, [&](std::size_t start, std::span<const std::byte> tile) {
    coder.encode(first + start, tile, out + fixed_rate_size(spec, start), largest);
  });
  return fixed_rate_size(spec, values.size() / size_of(spec.type));
}

bool decode_fixed_rate(const Spec& spec, std::uint64_t first, std::span<const std::byte> stored,
                       std::span<std::byte> values, Backend backend) {
  if (stored.size() != fixed_rate_size(spec, values.size() / size_of(spec.type))) return false;
  TileCoder coder(spec, backend);
  bool sound = true;
  for_each_tile(spec.type, values, [&](std::size_t start, std::span<std::byte> tile) {
    sound = sound && coder.decode(first + start, &stored[fixed_rate_size(spec, start)], tile);
  });
  return sound;
}

void perturb_fixed_rate(const Spec& spec, std::uint64_t first, std::span<const std::byte> in, std::byte* out,
                        Backend backend) {
  TileCoder coder(spec, backend);
  TileBytes stored;
  for_each_tile(spec.type, in, [&](std::size_t start, std::span<const std::byte> tile) {
    coder.encode(first + start, tile, stored.data());
    coder.decode(first + start, stored.data(), {out + start * size_of(spec.type), tile.size()});
  });
}

}  // namespace comet::host
