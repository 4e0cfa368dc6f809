#include "interposer/torch/recipes/proofs.hpp"

#include <algorithm>
#include <cstring>

#include "codec/format/dither.hpp"
#include "interposer/torch/hooks/saved.hpp"
#include "interposer/torch/hooks/tap.hpp"

namespace comet::pytorch {
namespace {

template <class T>
T read(const Object& one_value) {
  const TapLock::Released unlocked(tap().lock);
  return one_value.call("item"_name).as<T>();
}

std::vector<std::int64_t> shape_of(const Object& tensor) {
  return tensor.attr("shape"_name).as<std::vector<std::int64_t>>();
}

/// As integers, so that a NaN equals itself and the two zeros differ.
Object bits_of(const Object& tensor) {
  const std::size_t size = ValueType::of(tensor).size;
  return tensor.call("view"_name, internals().torch.attr(size == 8   ? "int64"_name
                                                         : size == 4 ? "int32"_name
                                                         : size == 2 ? "int16"_name
                                                                     : "int8"_name));
}

double norm_of(const Object& tensor) { return read<double>(tensor.call("float"_name).call("norm"_name)); }

/// It draws no random numbers, which belong to the script.
Object with_trial_error(const Object& source) {
  constexpr double golden_angle = 2.399963;
  const Object scales = source.call("abs"_name).call("mean"_name, -1, true).call("mul_"_name, trial_error);
  const Object columns =
      scales.attr("new_ones"_name)(shape_of(source).back()).call("float"_name).call("cumsum"_name, 0);
  const Object signs = columns.call("mul_"_name, golden_angle).call("cos_"_name).call("sign_"_name);
  return source.call("addcmul"_name, scales, signs.call("type_as"_name, source));
}

/// Narrows it to a few samples or channels.
void narrow_maps(Evidence& part, std::uint64_t seed) {
  // One channel after a ReLU may be all but zero, and then rounding alone would tell the two apart.
  constexpr std::int64_t fewest_channels = 8;
  const std::int64_t dim = part.slicing == Slicing::channels ? 1 : 0;
  const std::int64_t size = part.layout.shape.at(static_cast<std::size_t>(dim));
  const std::int64_t length = dim == 0 ? 1 : std::min(size, fewest_channels);
  const std::uint64_t start = format::mix64(seed) % static_cast<std::uint64_t>(size - length + 1);
  for (Object* maps : {&part.real, &part.sources.front()})
    *maps = maps->call("narrow"_name, dim, start, length);
  // cuDNN's batch norm takes no input with gaps, and may want it aligned.
  if (dim == 1) part.sources.front() = part.sources.front().call("clone"_name);
  for (std::size_t index = 1; dim == 1 && index < part.sources.size(); ++index)
    part.sources[index] = part.sources[index].call("narrow"_name, 0, start, length);
  part.is_rounded_alike = false;
}

}  // namespace

Evidence Evidence::excerpt(std::uint64_t seed) const {
  Evidence part = *this;
  if (slicing == Slicing::samples || slicing == Slicing::channels) narrow_maps(part, seed);
  if (slicing != Slicing::rows) return part;
  std::vector<std::vector<std::int64_t>> shapes;
  std::ranges::transform(sources, std::back_inserter(shapes), shape_of);
  std::int64_t values = layout.shape.empty() ? 1 : layout.shape.back();
  // Broadcasting aligns shapes at their ends, so dimensions are counted from there.
  for (std::size_t from_end = 2; from_end <= layout.shape.size(); ++from_end) {
    const std::int64_t size = layout.shape[layout.shape.size() - from_end];
    const std::int64_t length = std::min(size, (spot_check_values + values - 1) / values);
    values *= length;
    if (length == size) continue;
    const std::uint64_t start =
        format::mix64(seed * layout.shape.size() + from_end) % static_cast<std::uint64_t>(size - length + 1);
    const auto narrow = [&](Object& tensor) {
      tensor = tensor.call("narrow"_name, -static_cast<std::int64_t>(from_end), start, length);
    };
    narrow(part.real);
    for (std::size_t index = 0; index < shapes.size(); ++index) {
      const auto& shape = shapes[index];
      if (shape.size() >= from_end && shape[shape.size() - from_end] == size) narrow(part.sources[index]);
    }
  }
  return part;
}

Object Evidence::differs(double unknown) const {
  const Object result = program.run(sources, unknown).call("type_as"_name, real);
  if (!is_rounded_alike) return is_further_off(result, real, slice_tolerance);
  return bits_of(result).call("ne"_name, bits_of(real)).call("any"_name);
}

Object is_further_off(const Object& result, const Object& real, double share) {
  const Object wide = real.call("float"_name);
  const Object error = wide.call("sub"_name, result).call("norm"_name);
  return error.call("gt"_name, wide.call("norm"_name).call("mul_"_name, share));
}

bool Evidence::has_same_values(double unknown) const { return !read<bool>(differs(unknown)); }

bool Evidence::has_same_bits(double unknown) const {
  const Object result = program.run_as(layout, sources, unknown);
  if (is_queued) return !read<bool>(bits_of(result).call("ne"_name, bits_of(real)).call("any"_name));
  const TorchDevice& device = TorchDevice::of(real);
  const Buffer ours = buffer_of(result.call("untyped_storage"_name), device, nullptr);
  const Buffer theirs = buffer_of(real.call("untyped_storage"_name), device, nullptr);
  return ours.size == theirs.size && std::memcmp(ours.data, theirs.data, ours.size) == 0;
}

std::optional<double> Evidence::solve(const Operator& reader) const {
  const Evidence part = excerpt(0);
  const Object offsets = part.real.call("double"_name).call("sub"_name, program.run(part.sources, 0));
  for (const double guess : guesses_for(reader, read<double>(offsets.call("nanmean"_name)))) {
    if ((slicing == Slicing::none || part.has_same_values(guess)) && has_same_bits(guess)) return guess;
  }
  return std::nullopt;
}

double Evidence::amplification(std::span<const std::size_t> lossy, double unknown) const {
  std::vector<Object> noisy = sources;
  for (const std::size_t index : lossy) noisy[index] = with_trial_error(sources[index]);
  const double error = norm_of(program.for_lossy_sources().run(noisy, unknown).call("sub"_name, real));
  return error == 0 ? 0 : error / (trial_error * norm_of(real));
}

}  // namespace comet::pytorch
