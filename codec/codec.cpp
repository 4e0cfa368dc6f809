// An entropy-coded segment is a table of where each tile ends, in words from the segment's start, and then
// the tiles. A fixed-rate segment is its strips alone.
#include "codec/codec.hpp"

#include <algorithm>
#include <cfenv>
#include <cstring>

#include "codec/host/fixed_rate.hpp"
#include "codec/host/tile.hpp"
#include "codec/validate.hpp"

namespace comet {
namespace {

constexpr std::size_t word_size = 4;
constexpr std::size_t segment_alignment = 16;
constexpr std::size_t cache_line = 64;

/// The format rounds to nearest, and computes on denormals and NaN, whatever mode or traps the program has
/// set.
class UsualArithmetic {
 public:
  UsualArithmetic() {
    std::fegetenv(&theirs_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~UsualArithmetic() { std::fesetenv(&theirs_); }
  UsualArithmetic(const UsualArithmetic&) = delete;
  UsualArithmetic& operator=(const UsualArithmetic&) = delete;

 private:
  std::fenv_t theirs_{};
};

std::size_t aligned(std::size_t size) {
  return format::divide_up(size, segment_alignment) * segment_alignment;
}
std::size_t tiles_in(std::size_t count) { return format::divide_up(count, tile_values); }

host::Tile tile_at(const Spec& spec, const host::Kernels& kernels, std::uint64_t first,
                   std::span<const std::byte> values, std::size_t index) {
  const std::size_t size = size_of(spec.type);
  const std::size_t start = index * tile_values;
  const std::size_t left = values.size() / size - start;
  return {spec, kernels, first + start, static_cast<std::uint32_t>(std::min(left, tile_values)),
          left >= 2 * tile_values ? &values[(start + tile_values) * size] : nullptr};
}

}  // namespace

std::size_t max_encoded_size(const Spec& spec, std::size_t count) {
  if (spec.width != 0) return host::fixed_rate_size(spec, count);
  if (count == 0) return 0;
  const std::size_t tile_bytes =
      spec.encoding == Encoding::mask ? tiles_in(count) * tile_values / 8 : count * size_of(spec.type);
  return aligned(tile_bytes + tiles_in(count) * 2 * word_size + format::short_tile_slack);
}

std::size_t encode(const Spec& spec, std::uint64_t first, std::span<const std::byte> values,
                   std::span<std::byte> out, Backend backend, float* largest) {
  require(segment_fault(spec, first, values));
  const std::size_t count = values.size() / size_of(spec.type);
  if (out.size() < max_encoded_size(spec, count)) require("the output is smaller than max_encoded_size");
  if (count == 0) return 0;

  const UsualArithmetic arithmetic;
  if (spec.width != 0) return host::encode_fixed_rate(spec, first, values, out.data(), backend, largest);
  const host::Kernels& kernels = host::kernels_of(backend);
  host::TileBytes coded;
  std::size_t end = tiles_in(count) * word_size;
  for (std::size_t index = 0, size = 0; index < tiles_in(count); ++index) {
    // The last tile's size is a good guess at this one's.
    for (std::size_t at = end; at < std::min(end + size + cache_line, out.size()); at += cache_line) {
      __builtin_prefetch(&out[at], 1);
    }
    host::Tile tile = tile_at(spec, kernels, first, values, index);
    tile.largest = largest;
    size = host::encode_tile(tile, &values[index * tile_values * size_of(spec.type)], coded);
    std::memcpy(&out[end], coded.data(), size);
    end += size;
    const auto words = static_cast<std::uint32_t>(end / word_size);
    std::memcpy(&out[index * word_size], &words, word_size);
  }
  std::memset(out.data() + end, 0, aligned(end) - end);
  return aligned(end);
}

bool decode(const Spec& spec, std::uint64_t first, std::span<const std::byte> stored,
            std::span<std::byte> values, Backend backend) {
  if (segment_fault(spec, first, values) != nullptr) return false;
  const UsualArithmetic arithmetic;
  if (spec.width != 0) return host::decode_fixed_rate(spec, first, stored, values, backend);
  const std::size_t tiles = tiles_in(values.size() / size_of(spec.type));
  std::size_t begin = tiles * word_size;
  if (stored.size() < begin) return false;

  const host::Kernels& kernels = host::kernels_of(backend);
  for (std::size_t index = 0; index < tiles; ++index) {
    std::uint32_t words = 0;
    std::memcpy(&words, &stored[index * word_size], word_size);
    const std::size_t end = words * word_size;
    if (end <= begin || end > stored.size()) return false;
    if (!host::decode_tile(tile_at(spec, kernels, first, values, index), stored.subspan(begin, end - begin),
                           &values[index * tile_values * size_of(spec.type)])) {
      return false;
    }
    begin = end;
  }
  return aligned(begin) == stored.size();
}

void perturb(const Spec& spec, std::uint64_t first, std::span<const std::byte> in, std::span<std::byte> out,
             Backend backend) {
  require(segment_fault(spec, first, in));
  require(segment_fault(spec, first, out));
  if (in.size() != out.size()) require("the input and the output differ in length");

  const UsualArithmetic arithmetic;
  if (spec.width != 0) return host::perturb_fixed_rate(spec, first, in, out.data(), backend);
  const host::Kernels& kernels = host::kernels_of(backend);
  for (std::size_t index = 0; index < tiles_in(in.size() / size_of(spec.type)); ++index) {
    const std::size_t start = index * tile_values * size_of(spec.type);
    host::perturb_tile(tile_at(spec, kernels, first, in, index), &in[start], &out[start]);
  }
}

}  // namespace comet
