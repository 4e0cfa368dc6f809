#include "runtime/cuda/fixed_rate.hpp"

#include <algorithm>

#include "codec/host/fixed_rate.hpp"
#include "codec/validate.hpp"

namespace comet::cuda {
namespace {

constexpr std::size_t stored_alignment = 16;

void launch(const Queue& queue, const Kernels::FixedRate& kernels, const Spec& spec, const Segment& segment,
            const std::byte* stored, const WatchArguments& watch = {}) {
  require(segment_fault(spec, segment.first, segment.values));
  if (spec.width == 0) require("a fixed-rate spec has a width");
  if (address_of(stored) % stored_alignment != 0) require("stored bytes on a GPU are aligned to 16");
  if (std::max({spec.window.inner, spec.window.output[0], spec.window.output[1]}) > most_extent)
    require("on a GPU, a pooling's extents are at most 2^30");
  const auto count = static_cast<std::uint32_t>(segment.values.size() / size_of(spec.type));
  if (count == 0) return;
  queue.launch(kernels[fixed_rate_coder_of(spec)], format::divide_up(count, format::tile_size),
               FixedRateArguments{.spec = spec,
                                  .coder = host::make_group_coder(spec),
                                  .key = format::mix64(spec.seed),
                                  .first = segment.first,
                                  .values = segment.values.data(),
                                  .count = count,
                                  .strip_words = format::strip_words(spec.encoding, spec.width),
                                  .stored = pointer_to<std::uint32_t>(address_of(stored)),
                                  .damaged = queue.context().damage_flag(),
                                  .watch = watch});
}

}  // namespace

void encode_fixed_rate(const Queue& queue, const Spec& spec, const Segment& source, std::byte* stored,
                       const WatchArguments& watch) {
  launch(queue, queue.context().kernels().encode_fixed_rate, spec, source, stored, watch);
}

void decode_fixed_rate(const Queue& queue, const Spec& spec, const std::byte* stored, const Segment& target) {
  launch(queue, queue.context().kernels().decode_fixed_rate, spec, target, stored);
}

}  // namespace comet::cuda
