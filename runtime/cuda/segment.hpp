// The codec's calls on a GPU, one segment at a time. They mirror codec/codec.hpp.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "runtime/cuda/event.hpp"
#include "runtime/cuda/queue.hpp"

namespace comet::cuda {

/// A valid Spec whose channels' bounds are in device memory.
class DeviceSpec {
 public:
  /// Throws std::invalid_argument for a spec that makes no sense.
  DeviceSpec(const Queue& queue, const Spec& spec);
  const Spec& operator*() const { return spec_; }
  const Spec* operator->() const { return &spec_; }

 private:
  Spec spec_;
  Allocation bounds_;
};

/// Values in device memory, from value `first` of their tensor on.
struct Segment {
  std::uint64_t first = 0;
  std::span<std::byte> values;
};

/// Cuts a buffer into segments of so many values.
std::vector<Segment> segments_of(DType type, const Buffer& buffer, std::size_t values);

/// A segment on its way into scratch.
class Encoder {
 public:
  /// Queues the work, with `room` bytes of scratch for the tiles.
  Encoder(const Queue& queue, const DeviceSpec& spec, const Segment& segment, std::size_t room,
          const WatchArguments& watch = {});

  /// Once it has passed, `size` returns at once.
  [[nodiscard]] const std::shared_ptr<Event>& done() const { return done_; }
  [[nodiscard]] std::size_t scratch_size() const;
  /// Waits, and gives the size of the stored segment, whether or not it had room.
  std::size_t size();
  /// After `size`.
  [[nodiscard]] bool had_room() const { return words_ <= capacity_; }
  /// Queues the writing of the stored segment. It must have had room.
  void compact(const Queue& queue, std::byte* stored) const;

 private:
  Context& context_;
  std::shared_ptr<Event> done_;
  Scratch layout_;
  std::uint32_t capacity_;
  std::uint32_t words_;
  Allocation scratch_;
};

/// `stored` may run on past the segment's end. Damage shows later, in `Context::found_damage`.
void decode(const Queue& queue, const DeviceSpec& spec, std::span<const std::byte> stored,
            const Segment& target);

}  // namespace comet::cuda
