// Somewhere for bytes to wait, off their device.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

namespace comet {

/// One allocation on a device.
struct Part {
  std::shared_ptr<std::byte> memory;
  std::size_t size = 0;
};

inline std::size_t size_of(std::span<const Part> parts) {
  std::size_t size = 0;
  for (const Part& part : parts) size += part.size;
  return size;
}

/// Bytes in a tier. It holds the parts of a transfer until that is complete. Destroying it gives its room
/// back, and never makes the host wait.
class Parcel {
 public:
  virtual ~Parcel() = default;
  /// Whether `complete` would hold nothing up.
  virtual bool is_idle() = 0;
  /// Ends the transfer under way, if any, as far as the parts' stream can tell: the host waits for a file,
  /// and the stream for a copy. Throws if the transfer failed, or its bytes are damaged.
  virtual void complete() = 0;
  /// Starts to fill parts of the sizes that were sent. It may be done again, once the last transfer is
  /// complete.
  virtual void fetch(std::span<const Part> parts) = 0;
};

/// Not thread-safe. It must outlive its parcels.
class Tier {
 public:
  virtual ~Tier() = default;
  /// Starts to copy `parts`, after what is queued on `stream`. Null if there is no room.
  virtual std::unique_ptr<Parcel> send(std::span<const Part> parts, void* stream) = 0;
};

}  // namespace comet
