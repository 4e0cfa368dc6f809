#include "runtime/cuda/self_test.hpp"

#include <array>
#include <cmath>
#include <cstring>
#include <string>
#include <vector>

#include "codec/codec.hpp"
#include "codec/format/dither.hpp"
#include "codec/format/selection.hpp"
#include "codec/widths.hpp"
#include "runtime/cuda/fixed_rate.hpp"
#include "runtime/cuda/segment.hpp"
#include "runtime/cuda/sums.hpp"

namespace comet::cuda {
namespace {

using Bytes = std::vector<std::byte>;

constexpr std::uint32_t count = 3 * tile_values + 1001;
constexpr std::uint64_t far_in = std::uint64_t{5} << 32;

/// A tile each of dense, rectified and sparse values, and a short one with every kind of special value.
float known_value(std::uint32_t index) {
  const std::uint32_t random = format::mix32(index);
  const float x =
      static_cast<float>(static_cast<int>(random & 0xFFFF) - static_cast<int>(random >> 16)) * 0x1p-14F;
  switch (index / tile_values) {
    case 0:
      return x + static_cast<float>(index >> 9);
    case 1:
      return format::greater(x, 0.0F);
    case 2:
      return format::greater(x - 2.5F, 0.0F);
    default: {
      constexpr std::array specials{0.0F, -0.0F, 1e-40F, -1e-6F, 900.0F, -1e9F, INFINITY, NAN};
      return random % 97 < specials.size() ? specials[random % 97] : x;
    }
  }
}

template <class Function>
Bytes make_values(DType type, Function bits_at) {
  Bytes bytes(count * size_of(type));
  for (std::uint32_t index = 0; index < count; ++index) {
    const std::uint64_t bits = bits_at(index);
    std::memcpy(&bytes[index * size_of(type)], &bits, size_of(type));
  }
  return bytes;
}

void require_same(const Queue& queue, const Spec& spec, const Bytes& values) {
  if (const char* difference = difference_from_host(queue, spec, far_in, values)) {
    const char* coder =
        spec.width == 0 ? coder_names[coder_of(spec)] : fixed_rate_coder_names[fixed_rate_coder_of(spec)];
    throw std::runtime_error(std::string("the self-test failed: in ") + coder + ", " + difference);
  }
}

void test_statistics(const Queue& queue, DType type, const Bytes& values) {
  const Allocation copy = queue.upload(values);
  const Statistics found = measure(queue, type, {copy.get(), values.size()}, 1, count).front();
  const Statistics expected = comet::measure(type, values);
  if (found.count != expected.count || found.non_zero != expected.non_zero ||
      found.non_finite != expected.non_finite || found.largest_magnitude != expected.largest_magnitude ||
      !(std::fabs(found.sum_squares - expected.sum_squares) <= 1e-4 * expected.sum_squares)) {
    throw std::runtime_error("the self-test failed: the statistics differ from the host's");
  }
}

void test_floats(const Queue& queue, DType type) {
  static constexpr std::array bounds{0.1F, 0.5F, 0.01F};
  using enum Encoding;
  const Bytes values =
      make_values(type, [&](std::uint32_t index) { return format::narrow(type, known_value(index)); });
  for (Spec spec :
       std::initializer_list<Spec>{{.encoding = exact},
                                   {.encoding = mask},
                                   {.encoding = bounded, .bound = 0.1F},
                                   {.encoding = bounded, .keep_positive = true, .bound = 0.3F},
                                   {.encoding = bounded, .bound_kind = BoundKind::by_block, .bound = 0.2F},
                                   {.encoding = bounded, .channels = {bounds, 196}},
                                   {.encoding = bounded, .bound = 0.05F, .lorenzo = true, .row_length = 28},
                                   {.encoding = pointwise, .bound = 0.03F},
                                   {.encoding = autoquantz, .channels = {bounds, 49}},
                                   {.encoding = minifloat, .minifloat = Minifloat::fp10},
                                   {.encoding = bounded, .keep_positive = true, .width = 2},
                                   {.encoding = bounded, .width = 10},
                                   {.encoding = pointwise, .bound = 0.03F, .width = 15},
                                   {.encoding = mask, .width = 1}}) {
    spec.type = type;
    spec.seed = 1;
    require_same(queue, spec, values);
  }
  test_statistics(queue, type, values);
}

void test_integers(const Queue& queue) {
  const auto flags = [](std::uint32_t index) -> std::uint64_t {
    const std::uint64_t random = format::mix64(index);
    return index < tile_values ? random % 2 : known_value(index) > 0 ? random : 0;
  };
  for (const Spec& spec :
       std::initializer_list<Spec>{{.type = DType::bits8},
                                   {.type = DType::bits64},
                                   {.encoding = Encoding::mask, .type = DType::bits8, .width = 1}}) {
    require_same(queue, spec, make_values(spec.type, flags));
  }
  const Window window{28, 1, {14, 14}, {2, 2}, {2, 2}, {0, 0}, {1, 1}};
  const format::Places places = format::make_places(window);
  const Bytes indices = make_values(DType::bits64, [&](std::uint32_t index) {
    const format::WindowCursor at = format::window_cursor(window, far_in + index);
    return format::index_of(places, format::window_origin(window, at.row, at.column),
                            format::mix32(index) % 4);
  });
  const Spec spec{.encoding = Encoding::window_index, .type = DType::bits64, .window = window};
  require_same(queue, spec, indices);
  require_same(queue, at_fixed_rate(spec), indices);
}

}  // namespace

const char* difference_from_host(const Queue& queue, const Spec& spec, std::uint64_t first,
                                 std::span<const std::byte> values) {
  Bytes stored(max_encoded_size(spec, values.size() / size_of(spec.type)));
  stored.resize(encode(spec, first, values, stored, Backend::scalar));
  Bytes decoded(values.size());
  if (!comet::decode(spec, first, stored, decoded, Backend::scalar))
    return "the host cannot decode its own bytes";

  const DeviceSpec on_device(queue, spec);
  const Allocation source = queue.upload(values);
  const Segment segment{first, {source.get(), values.size()}};
  const Allocation compact = queue.upload(Bytes(stored.size(), std::byte{0xA5}));
  if (spec.width != 0) {
    encode_fixed_rate(queue, spec, segment, compact.get());
  } else {
    Encoder encoder(queue, on_device, segment, stored.size());
    if (encoder.size() != stored.size()) return "the stored size differs from the host's";
    encoder.compact(queue, compact.get());
  }
  if (queue.download({compact.get(), stored.size()}) != stored)
    return "the stored bytes differ from the host's";

  // Not over the source, where a decoder that wrote nothing would pass for an exact one.
  const Allocation target = queue.upload(Bytes(values.size(), std::byte{0xA5}));
  const Segment restored{first, {target.get(), values.size()}};
  if (spec.width != 0) {
    decode_fixed_rate(queue, spec, compact.get(), restored);
  } else {
    decode(queue, on_device, {compact.get(), stored.size()}, restored);
  }
  if (queue.download({target.get(), values.size()}) != decoded)
    return "the decoded values differ from the host's";
  return nullptr;
}

void self_test(const Queue& queue) {
  test_integers(queue);
  for (const DType type : {DType::float32, DType::bfloat16, DType::float16}) test_floats(queue, type);
}

}  // namespace comet::cuda
