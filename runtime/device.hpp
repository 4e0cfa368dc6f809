// What the runtime needs of the memory that tensors live in.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <numeric>
#include <optional>
#include <span>
#include <stdexcept>
#include <utility>
#include <vector>

#include "codec/codec.hpp"
#include "codec/spec.hpp"
#include "codec/statistics.hpp"
#include "runtime/device_full.hpp"
#include "runtime/tiers/tier.hpp"

namespace comet {

inline constexpr int host_device = -1;

/// Dense memory on one device.
struct Buffer {
  std::byte* data = nullptr;
  std::size_t size = 0;
  int device = host_device;
  void* stream = nullptr;  ///< The queue on which work on it is ordered. The host has none.

  [[nodiscard]] std::span<std::byte> bytes() const { return {data, size}; }
  bool operator==(const Buffer&) const = default;
};

/// What a spec with a fixed rate makes of each segment of `source`, which is cut after so many values.
inline std::vector<std::size_t> fixed_rate_sizes(const Spec& spec, const Buffer& source,
                                                 std::size_t segment_values) {
  const std::size_t count = source.size / size_of(spec.type);
  std::vector<std::size_t> sizes(count / segment_values, max_encoded_size(spec, segment_values));
  if (count % segment_values != 0) sizes.push_back(max_encoded_size(spec, count % segment_values));
  return sizes;
}

inline std::size_t sum_of(std::span<const std::size_t> sizes) {
  return std::reduce(sizes.begin(), sizes.end());
}

/// A compressed copy. Destroying it gives its memory back.
class Stored {
 public:
  virtual ~Stored() = default;
  /// All the memory that it holds: headers, padding and slack too.
  [[nodiscard]] virtual std::size_t footprint() const = 0;
  /// Throws if it cannot give the values that were promised.
  virtual void restore(const Buffer& target) const = 0;
  /// Where its bytes are. They may be put in other memory, and need be in none between two restores.
  virtual std::span<Part> parts() { return {}; }
};

/// Asks for the magnitudes of a tensor that is stored with loss.
struct Watch {
  std::uint32_t place = 0;
  /// A device may leave out a largest magnitude that is no more than this.
  float largest_expected = std::numeric_limits<float>::infinity();
};

struct StoreOptions {
  std::size_t limit = SIZE_MAX;  ///< The largest footprint that is worth having.
  bool verify = false;           ///< Decode at once, and throw unless the spec's promise is kept.
  bool measure_error = false;    ///< A device that would have to wait for the figure may leave it out.
  /// A guess at the footprint, for a device that must set memory aside before it knows.
  std::optional<std::size_t> expected;
  std::optional<Watch> watch;
};

/// A point in a device's queue.
class Fence {
 public:
  virtual ~Fence() = default;
  /// Throws if the device has failed.
  virtual bool has_passed() = 0;
  /// The one call to a device that may be made without the core's lock. `has_passed` tells of a failure.
  virtual void wait() noexcept = 0;
};

using Fences = std::vector<std::shared_ptr<Fence>>;

/// Values in host memory that a device may still be writing; see `Device::take_fences`.
template <class T>
struct Later {
  std::shared_ptr<const void> owner;
  std::span<const T> values;

  static Later complete(std::vector<T> values) {
    const auto owner = std::make_shared<const std::vector<T>>(std::move(values));
    return {owner, *owner};
  }
};

/// The buffer's stream takes no work now, as while it is being captured into a graph.
class Unavailable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The time that a device takes for what is queued on a stream between two points.
class Timing {
 public:
  virtual ~Timing() = default;
  virtual void stop() = 0;
  /// Nothing until the device has passed both. It never waits.
  virtual std::optional<double> seconds() = 0;
};

class Pending;

struct StoreResult {
  std::unique_ptr<Stored> stored;  ///< Null if it would pass the limit, or is pending.
  std::optional<double> largest_error;
  std::unique_ptr<Pending> pending;  ///< While there is one, the source must stay as it is.
  /// Of a watched tensor that has been stored. A device with a queue has them only later, in
  /// `take_magnitudes`.
  std::optional<Magnitudes> magnitudes;
};

/// A store that waits in a device's queue. Destroying it gives the store up, and never waits.
class Pending {
 public:
  virtual ~Pending() = default;
  /// Whether `finish` would return at once.
  virtual bool is_ready() noexcept = 0;
  /// What `finish` would wait for.
  [[nodiscard]] virtual std::shared_ptr<Fence> fence() const = 0;
  /// The device's memory that it holds meanwhile, beside the source.
  [[nodiscard]] virtual std::size_t scratch_size() const = 0;
  /// Waits, and may be called once. The result can be pending again.
  virtual StoreResult finish() = 0;
};

/// Failures are exceptions, and leave the source as it was.
class Device {
 public:
  virtual ~Device() = default;
  /// False if the buffer must be left alone.
  virtual bool accepts(const Buffer& /*buffer*/) { return true; }
  /// Whether work runs behind the caller, so that asking for any figure stalls the program.
  [[nodiscard]] virtual bool is_queued() const { return false; }
  /// Unless the result is pending, the source may be freed or overwritten at once, in its stream's order.
  virtual StoreResult store(const Spec& spec, const Buffer& source, const StoreOptions& options) = 0;
  /// The footprint that `store` would have, judged from a few tiles.
  virtual std::size_t estimate(const Spec& spec, const Buffer& source) = 0;
  /// Writes what storing and restoring `source` would give. `target` may be `source`.
  virtual void perturb(const Spec& spec, const Buffer& source, const Buffer& target) = 0;
  virtual Statistics measure(DType type, const Buffer& values) = 0;
  /// Value `i` belongs to channel `i / inner % channels`.
  virtual std::vector<Statistics> measure_channels(DType type, const Buffer& values, std::size_t channels,
                                                   std::uint64_t inner) = 0;

  // These serve moving.
  /// At least `size` bytes, for use on `stream`.
  virtual Part allocate(std::size_t /*size*/, void* /*stream*/) {
    throw Unavailable("nothing moves from this device");
  }
  /// One of the two may be on the host. Then the host is done with that one when this returns.
  virtual void copy(const Buffer& /*source*/, const Buffer& /*target*/) {
    throw Unavailable("nothing moves from this device");
  }
  /// The host's memory, as a tier behind this device. Null if it is the device's own, or out of its reach.
  virtual Tier* host_tier() { return nullptr; }

  /// Null if it cannot time its work.
  virtual std::unique_ptr<Timing> start_timing(void* /*stream*/) { return nullptr; }

  // These never wait. As they stand, they serve a device with no queue.
  /// Of the latest watched tensors of this place, if any have been encoded since the last call.
  virtual std::optional<Magnitudes> take_magnitudes(std::uint32_t /*place*/) { return std::nullopt; }
  virtual Later<Statistics> measure_later(DType type, const Buffer& values, std::size_t channels,
                                          std::uint64_t inner) {
    return Later<Statistics>::complete(channels == 1 ? std::vector{measure(type, values)}
                                                     : measure_channels(type, values, channels, inner));
  }
  virtual Later<float> copy_later(const Buffer& floats) {
    const auto* first = reinterpret_cast<const float*>(floats.data);
    return Later<float>::complete({first, first + floats.size / sizeof(float)});
  }
  /// Each `Later` given since the last call is complete once all of these have passed, and is kept till then.
  virtual Fences take_fences() { return {}; }
};

/// The device of that number, or null if its tensors must be left alone.
using DeviceLookup = std::function<Device*(int device)>;

}  // namespace comet
