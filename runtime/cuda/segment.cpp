#include "runtime/cuda/segment.hpp"

#include <algorithm>
#include <atomic>

#include "codec/codec.hpp"
#include "codec/format/numbers.hpp"
#include "codec/validate.hpp"

namespace comet::cuda {
namespace {

using format::divide_up;

constexpr std::size_t word_size = sizeof(std::uint32_t);
constexpr std::uint32_t unwritten = UINT32_MAX;

std::uint32_t count_of(const Spec& spec, const Segment& segment) {
  require(segment_fault(spec, segment.first, segment.values));
  if (segment.values.empty()) require("a segment on a GPU is not empty");
  return static_cast<std::uint32_t>(segment.values.size() / size_of(spec.type));
}

std::uint32_t tiles_in(std::uint32_t count) { return divide_up<std::uint32_t>(count, tile_values); }

}  // namespace

DeviceSpec::DeviceSpec(const Queue& queue, const Spec& spec) : spec_(spec) {
  validate(spec);
  const Window& window = spec.window;
  const std::span<const float> bounds = spec.channels.bounds;
  if (std::max<std::uint64_t>({bounds.size(), window.inner, window.output[0], window.output[1]}) >
      most_extent) {
    require("on a GPU, channels and a pooling's extents are at most 2^30");
  }
  if (bounds.empty()) return;
  bounds_ = queue.upload(std::as_bytes(bounds));
  spec_.channels.bounds = {reinterpret_cast<const float*>(bounds_.get()), bounds.size()};
}

std::vector<Segment> segments_of(DType type, const Buffer& buffer, std::size_t values) {
  const std::size_t stride = values * size_of(type);
  std::vector<Segment> segments;
  for (std::size_t start = 0; start < buffer.size; start += stride) {
    segments.push_back(
        {start / size_of(type), buffer.bytes().subspan(start, std::min(stride, buffer.size - start))});
  }
  return segments;
}

Encoder::Encoder(const Queue& queue, const DeviceSpec& spec, const Segment& segment, std::size_t room,
                 const WatchArguments& watch)
    : context_(queue.context()), done_(std::make_shared<Event>(context_)), words_(unwritten) {
  const std::uint32_t count = count_of(*spec, segment);
  layout_ = {tiles_in(count)};
  capacity_ = static_cast<std::uint32_t>(std::min(room, max_encoded_size(*spec, count)) / word_size);
  scratch_ = queue.allocate(scratch_size());
  auto* scratch = reinterpret_cast<std::uint32_t*>(scratch_.get());
  std::atomic_ref(*done_->signal()->on_host).store(unwritten);
  queue.clear({scratch, Scratch::counters});
  queue.launch(context_.kernels().encode[coder_of(*spec)], layout_.tiles,
               EncodeArguments{*spec, segment.first, segment.values.data(), count, capacity_, scratch,
                               done_->signal()->on_device, watch});
  done_->record(queue);
}

std::size_t Encoder::scratch_size() const { return (std::size_t{layout_.data()} + capacity_) * word_size; }

std::size_t Encoder::size() {
  if (words_ == unwritten) {
    done_->wait();
    done_->has_passed();  // Throws if the wait failed.
    words_ = std::atomic_ref(*done_->signal()->on_host).load();
    if (words_ == unwritten) throw DriverError("the encoder ended without giving a size");
  }
  return divide_up<std::size_t>(layout_.tiles + words_, 4) * 4 * word_size;
}

void Encoder::compact(const Queue& queue, std::byte* stored) const {
  queue.launch(context_.kernels().compact, divide_up(layout_.tiles, block_warps),
               CompactArguments{reinterpret_cast<const std::uint32_t*>(scratch_.get()),
                                reinterpret_cast<std::uint32_t*>(stored), layout_.tiles});
}

void decode(const Queue& queue, const DeviceSpec& spec, std::span<const std::byte> stored,
            const Segment& target) {
  const std::uint32_t count = count_of(*spec, target);
  const auto words = static_cast<std::uint32_t>(stored.size() / word_size);
  if (words < tiles_in(count)) require("the stored segment is shorter than its table");
  const Context& context = queue.context();
  queue.launch(context.kernels().decode[coder_of(*spec)], tiles_in(count),
               DecodeArguments{*spec, target.first, target.values.data(), count, words,
                               reinterpret_cast<const std::uint32_t*>(stored.data()), context.damage_flag()});
}

}  // namespace comet::cuda
