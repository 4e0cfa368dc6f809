#include "tests/codec/samples.hpp"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <limits>
#include <stdexcept>
#include <utility>

#include "codec/format/numbers.hpp"
#include "codec/widths.hpp"

namespace comet::test {
namespace {

using Floats = std::vector<float>;

template <class Function>
Floats mapped(Floats values, Function function) {
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = function(i, values[i]);
  return values;
}

Bytes with_special_values(DType type, std::size_t count, Random& random) {
  Bytes bytes = pack(type, normal(count, random()));
  const std::size_t size = size_of(type);
  const std::uint32_t sign = 1U << (8 * size - 1);
  const std::uint32_t infinity = format::narrow(type, std::numeric_limits<float>::infinity());
  const std::array<std::uint32_t, 6> specials{0, 1, 77, infinity - 1, infinity, infinity + 3};
  for (std::size_t i = 0; i < count; i += 1 + random() % 60) {
    const std::uint32_t bits = specials[random() % specials.size()] | (random() % 2 == 0 ? sign : 0);
    std::memcpy(&bytes[i * size], &bits, size);
  }
  return bytes;
}

std::vector<std::pair<std::string, Bytes>> float_tensors(DType type, Random& random) {
  std::vector<std::pair<std::string, Bytes>> tensors;
  const auto count = [&] { return tile_values + random() % tile_values; };
  const auto add = [&](const char* name, auto function) {
    tensors.emplace_back(name, pack(type, mapped(normal(count(), random()), function)));
  };
  const float lowest = type == DType::float16 ? -65504 : -3.38e38F;
  add("normal", [](std::size_t, float x) { return x; });
  add("rectified", [](std::size_t, float x) { return std::max(x, 0.0F); });
  add("sparse", [](std::size_t, float x) { return std::max(x - 2, 0.0F); });
  add("channels", [](std::size_t i, float x) {
    const std::size_t channel = i / 196;
    return x * static_cast<float>(1 + channel % 5) + 3 * std::sin(static_cast<float>(channel));
  });
  add("dropped", [](std::size_t i, float x) { return i * i % 11 == 3 ? 0 : x; });
  add("clustered", [](std::size_t i, float x) { return i / 37 % 3 == 0 ? 0 : std::fabs(x); });
  add("spikes", [](std::size_t i, float x) { return i % 701 == 5 ? 300 * x : x; });
  add("tokens", [](std::size_t i, float x) { return std::ldexp(x, static_cast<int>(i / 72 * 7 % 19) - 9); });
  add("offset", [](std::size_t, float x) { return 200 + x; });
  add("probabilities", [](std::size_t, float x) { return std::exp(4 * x - 12); });
  add("masked", [lowest](std::size_t i, float x) { return i % 64 > i / 64 % 64 ? lowest : x; });
  add("tiny", [type](std::size_t, float x) { return x * (type == DType::float16 ? 1e-6F : 1e-39F); });
  add("constant", [](std::size_t, float) { return 0.3F; });
  add("two-valued", [](std::size_t, float x) { return x > 1.2F ? 0 : 1 / 0.9F; });
  tensors.emplace_back("special", with_special_values(type, count(), random));
  tensors.emplace_back("any bits", random_bytes(count() * size_of(type), random));
  return tensors;
}

std::vector<std::pair<std::string, Spec>> float_specs() {
  static constexpr std::array<float, 7> bounds{0.1F, 0.5F, 0.003F, 2, 0.04F, 0, 0.25F};
  constexpr auto absolute = BoundKind::absolute;
  using enum Encoding;
  return {
      {"exact", {}},
      {"sign", {.encoding = mask}},
      {"interval", {.encoding = mask, .interval = {-0.5F, 1, 0.25F, -3}}},
      {"coarse", {.encoding = bounded, .bound = 1}},
      {"fine", {.encoding = bounded, .bound = 0.005F}},
      {"positive", {.encoding = bounded, .keep_positive = true, .bound = 0.25F}},
      {"by block", {.encoding = bounded, .bound_kind = BoundKind::by_block, .bound = 0.3F}},
      {"positive by block",
       {.encoding = bounded, .bound_kind = BoundKind::by_block, .keep_positive = true, .bound = 0.02F}},
      {"absolute", {.encoding = bounded, .bound_kind = absolute, .bound = 0.125F}},
      {"too fine", {.encoding = bounded, .bound_kind = absolute, .bound = 1e-4F}},
      {"long channels", {.encoding = bounded, .channels = {bounds, 196}}},
      {"channels last", {.encoding = bounded, .keep_positive = true, .channels = {bounds, 1}}},
      {"lorenzo 1-D", {.encoding = bounded, .bound_kind = absolute, .bound = 0.01F, .lorenzo = true}},
      {"lorenzo 2-D",
       {.encoding = bounded, .keep_positive = true, .bound = 0.2F, .lorenzo = true, .row_length = 28}},
      {"pointwise", {.encoding = pointwise, .bound = 0.05F}},
      {"fine pointwise", {.encoding = pointwise, .bound = 2e-4F}},
      {"autoquant", {.encoding = autoquant, .bound = 0.1F}},
      {"autoquantz", {.encoding = autoquantz, .keep_positive = true, .channels = {bounds, 49}}},
      {"autoquant last", {.encoding = autoquant, .channels = {bounds, 3}}},
      {"fp16", {.encoding = minifloat, .minifloat = Minifloat::fp16}},
      {"fp10", {.encoding = minifloat, .minifloat = Minifloat::fp10}},
      {"fp8", {.encoding = minifloat, .keep_positive = true, .minifloat = Minifloat::fp8}},
  };
}

/// Past 2^32, where an index in 32 bits would wrap.
std::uint64_t random_first(Random& random) { return random() % (std::uint64_t{1} << 22) * tile_values; }

void add_integers(std::vector<Sample>& all, Random& random) {
  for (const DType type : {DType::bits8, DType::bits16, DType::bits32, DType::bits64}) {
    const std::size_t size = size_of(type);
    const std::size_t count = tile_values + random() % tile_values;
    const Bytes dense = random_bytes(count * size, random);
    Bytes sparse = dense;
    Bytes pair = dense;
    for (std::size_t i = 0; i < count; ++i) {
      if (random() % 3 != 0) std::memset(&sparse[i * size], 0, size);
      std::memcpy(&pair[i * size], &dense[random() % 2 * size], size);
    }
    const std::string name = std::to_string(8 * size) + "-bit ";
    all.push_back({name + "dense", {.type = type}, 0, dense});
    all.push_back({name + "sparse", {.type = type}, 0, sparse});
    all.push_back({name + "pair", {.type = type}, 0, pair});
  }
}

constexpr std::array<Window, 4> windows{{{28, 1, {14, 14}, {2, 2}, {2, 2}, {0, 0}, {1, 1}},
                                         {28, 24, {14, 14}, {3, 3}, {2, 2}, {1, 1}, {1, 1}},
                                         {31, 1, {8, 9}, {5, 4}, {3, 3}, {1, 2}, {2, 3}},
                                         {2, 1, {28, 2}, {5, 5}, {1, 1}, {2, 2}, {1, 1}}}};

void add_windows(std::vector<Sample>& all, Random& random) {
  for (const Window& window : windows) {
    const Spec spec{.encoding = Encoding::window_index, .type = DType::bits64, .window = window};
    const std::uint64_t first = random_first(random);
    std::vector<std::int64_t> indices = pool_indices(window, 28, first, tile_values + 1234, random());
    all.push_back({"window " + std::to_string(all.size()), spec, first, bytes_of(indices)});
    indices[17] += std::int64_t{1} << 32;
    indices.back() = -1;
    all.push_back({"stray window " + std::to_string(all.size()), spec, first, bytes_of(indices)});
  }
}

void add_floats(std::vector<Sample>& all, const std::vector<std::pair<std::string, Spec>>& specs,
                Random& random) {
  for (const DType type : float_types) {
    const std::string type_name = std::array{"float32", "bfloat16", "float16"}[static_cast<int>(type)];
    for (const auto& [tensor_name, values] : float_tensors(type, random)) {
      for (auto [name, spec] : specs) {
        spec.type = type;
        spec.seed = random();
        name.append(", ").append(tensor_name).append(", ").append(type_name);
        all.push_back({name, spec, random_first(random), values});
      }
    }
  }
}

std::vector<Sample> make_samples() {
  Random random(1);
  std::vector<Sample> all;
  add_floats(all, float_specs(), random);
  add_integers(all, random);
  add_windows(all, random);
  return all;
}

std::vector<std::pair<std::string, Spec>> fixed_rate_specs() {
  using enum Encoding;
  return {
      {"2 bits", {.encoding = bounded, .width = 2}},
      {"2 bits, positive", {.encoding = bounded, .keep_positive = true, .width = 2}},
      {"5 bits", {.encoding = bounded, .width = 5}},
      {"11 bits, positive", {.encoding = bounded, .keep_positive = true, .width = 11}},
      {"16 bits", {.encoding = bounded, .width = 16}},
      {"short floats", {.encoding = pointwise, .bound = 0.1F}},
      {"long floats", {.encoding = pointwise, .bound = 2e-4F}},
      {"one bit", {.encoding = mask, .interval = {-0.5F, 1, 0.25F, -3}}},
  };
}

std::vector<Sample> make_fixed_rate_samples() {
  Random random(2);
  std::vector<Sample> all;
  add_floats(all, fixed_rate_specs(), random);
  Bytes flags = random_bytes(tile_values + 777, random);
  for (std::byte& flag : flags) flag &= static_cast<std::byte>(random() % 2 == 0 ? 0 : 0x81);
  all.push_back({"one bit, bytes", {.encoding = Encoding::mask, .type = DType::bits8}, 0, flags});
  for (const Window& window : windows) {
    const std::uint64_t first = random_first(random);
    std::vector<std::int64_t> indices = pool_indices(window, 28, first, tile_values + 1234, random());
    indices[17] = indices.back() = 0;
    all.push_back({"fixed-rate window " + std::to_string(all.size()),
                   {.encoding = Encoding::window_index, .type = DType::bits64, .window = window},
                   first,
                   bytes_of(indices)});
  }
  for (Sample& sample : all) {
    if (sample.spec.width == 0) sample.spec = at_fixed_rate(sample.spec);
  }
  return all;
}

}  // namespace

Bytes pack(DType type, std::span<const float> values) {
  Bytes bytes(values.size() * size_of(type));
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::uint32_t bits = format::narrow(type, values[i]);
    std::memcpy(&bytes[i * size_of(type)], &bits, size_of(type));
  }
  return bytes;
}

std::vector<float> unpack(DType type, std::span<const std::byte> bytes) {
  Floats values(bytes.size() / size_of(type));
  for (std::size_t i = 0; i < values.size(); ++i) {
    std::uint32_t bits = 0;
    std::memcpy(&bits, &bytes[i * size_of(type)], size_of(type));
    values[i] = format::widen(type, bits);
  }
  return values;
}

std::vector<float> normal(std::size_t count, std::uint64_t seed, float mean, float deviation) {
  Random random(seed);
  std::normal_distribution<float> distribution(mean, deviation);
  return mapped(Floats(count), [&](std::size_t, float) { return distribution(random); });
}

std::vector<float> rectified(std::size_t count, std::uint64_t seed, float mean) {
  return mapped(normal(count, seed, mean), [](std::size_t, float x) { return std::max(x, 0.0F); });
}

std::vector<std::int64_t> pool_indices(const Window& window, std::uint32_t input_height, std::uint64_t first,
                                       std::size_t count, std::uint64_t seed) {
  Random random(seed);
  const auto pick = [&](std::size_t axis, std::uint64_t output, std::int64_t size) {
    for (;;) {
      const auto at = static_cast<std::int64_t>(output * window.stride[axis] - window.padding[axis] +
                                                random() % window.kernel[axis] * window.dilation[axis]);
      if (at >= 0 && at < size) return at;
    }
  };
  std::vector<std::int64_t> indices(count);
  for (std::size_t i = 0; i < count; ++i) {
    const std::uint64_t position = (first + i) / window.inner;
    indices[i] = pick(0, position / window.output[1] % window.output[0], input_height) * window.input_width;
    indices[i] += pick(1, position % window.output[1], window.input_width);
  }
  return indices;
}

Bytes encoded(const Spec& spec, std::span<const std::byte> values, std::uint64_t first, Backend backend) {
  // Not zeros, so that padding left unwritten shows.
  Bytes room(max_encoded_size(spec, values.size() / size_of(spec.type)),
             static_cast<std::byte>(backend == Backend::simd ? 0x55 : 0xAA));
  const auto size = static_cast<std::ptrdiff_t>(encode(spec, first, values, room, backend));
  return {room.begin(), room.begin() + size};
}

Bytes decoded(const Spec& spec, std::span<const std::byte> stored, std::size_t size, std::uint64_t first,
              Backend backend) {
  Bytes values(size, std::byte{0xCC});
  if (!decode(spec, first, stored, values, backend)) throw std::runtime_error("the segment does not decode");
  return values;
}

std::vector<float> round_trip(const Spec& spec, std::span<const float> values, std::uint64_t first) {
  const Bytes bytes = pack(spec.type, values);
  return unpack(spec.type, decoded(spec, encoded(spec, bytes, first), bytes.size(), first));
}

double bits_per_value(const Spec& spec, std::span<const std::byte> values) {
  return static_cast<double>(8 * encoded(spec, values).size() * size_of(spec.type)) /
         static_cast<double>(values.size());
}

std::span<const Sample> every_sample() {
  static const std::vector<Sample> all = [] {
    std::vector<Sample> both = make_samples();
    std::ranges::move(make_fixed_rate_samples(), std::back_inserter(both));
    return both;
  }();
  return all;
}

std::span<const Sample> samples() {
  const auto is_entropy_coded = [](const Sample& sample) { return sample.spec.width == 0; };
  return {every_sample().begin(), std::ranges::partition_point(every_sample(), is_entropy_coded)};
}

std::span<const Sample> fixed_rate_samples() { return every_sample().subspan(samples().size()); }

Bytes random_bytes(std::size_t size, Random& random) {
  Bytes bytes(size);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
  return bytes;
}

Spec with_random_width(Spec spec, Random& random) {
  spec.width =
      static_cast<std::uint8_t>(least_width(spec) + random() % (most_width(spec) - least_width(spec) + 1));
  spec.keep_positive = random() % 2 == 0;
  return spec;
}

Sample awkward_groups(Random& random) {
  const DType type = float_types[random() % float_types.size()];
  const float largest = format::widen(type, format::narrow(type, INFINITY) - 1);
  const auto any_scale = [&] {
    const int exponents = type == DType::float16 ? 41 : 277;
    return std::ldexp(largest, -static_cast<int>(random() % (random() % 4 == 0 ? 4 : exponents)));
  };
  // With few kinds in a strip, a GPU's warp takes each of its paths.
  const std::uint64_t kinds = 1 + random() % 8;
  Floats values = normal(1024, random());
  for (std::size_t start = 0; start < values.size(); start += 128) {
    const auto group = std::span(values).subspan(start, 128);
    const float scale = any_scale();
    const float offset = std::array{0.0F, 0.0F, 3.0F, -3.0F, 300.0F, 1e7F}[random() % 6];
    const float floor = random() % 3 == 0 ? 0 : -largest;
    for (float& x : group) x = std::clamp((x + offset) * scale, floor, largest);
    const std::array odd{0.0F, -0.0F, any_scale(), -any_scale(), -largest, -INFINITY, INFINITY, -NAN};
    for (std::uint64_t left = random() % 5; left > 0; --left) {
      const float value = odd[random() % kinds];
      for (std::uint64_t times = 1U << 3 * (random() % 4); times > 0; --times)
        group[random() % group.size()] = value;
    }
  }
  const Spec spec =
      with_random_width({.encoding = Encoding::bounded, .type = type, .seed = random()}, random);
  return {"awkward groups, seed " + std::to_string(spec.seed), spec, random_first(random),
          pack(type, values)};
}

Bytes damaged(Bytes stored, Random& random) {
  for (std::size_t changes = 1 + random() % 3; changes > 0; --changes) {
    const std::size_t reach = random() % 2 == 0 ? stored.size() : std::min<std::size_t>(stored.size(), 40);
    stored[random() % reach] ^= static_cast<std::byte>(random() % 2 == 0 ? random() : 1U << random() % 8);
  }
  return stored;
}

}  // namespace comet::test
