// Readings of a device's memory, split as far as its allocator can tell.
#pragma once

#include <cstdint>
#include <optional>

#include "runtime/host/page_pool.hpp"

namespace comet {

/// Memory that is merely cached for the next tensor is in none of the figures.
struct MemoryReading {
  std::uint64_t tensors = 0;       ///< What the allocator has handed out.
  std::uint64_t most_tensors = 0;  ///< Since the last reading, as far as that is known.
  std::uint64_t slack = 0;         ///< What it holds beside them, and cannot give back.
  std::uint64_t rest = 0;          ///< All that is not the allocator's.
  std::uint64_t high_water = 0;    ///< The most that the total has ever been.
  std::uint64_t mark = 0;          ///< The peak that each step's line in the report has for this device.
  bool has_other_objects =
      false;  ///< Whether `tensors` includes what are no tensors, as malloc's figure does.
};

/// The process's resident memory, where tensors come from the pool, and where they come from malloc.
class HostGauge {
 public:
  MemoryReading read(PagePool& pool);
  MemoryReading read_malloc();

 private:
  /// Adds a peak that the kernel has seen since the last reading, beyond the `expected` one.
  void add_unseen_peak(MemoryReading& reading, std::uint64_t expected);

  std::uint64_t resident_ = 0;  ///< At the last reading.
  std::optional<std::uint64_t> high_water_, first_rest_;
};

/// The statistics of a caching allocator, such as PyTorch's for a GPU.
struct AllocatorFigures {
  std::uint64_t allocated = 0;
  std::uint64_t peak_allocated = 0;  ///< It belongs to the program, and so tells of a peak only by rising.
  std::uint64_t gaps = 0;
  std::uint64_t context = 0;
};

class DeviceGauge {
 public:
  MemoryReading read(const AllocatorFigures& figures);

 private:
  std::optional<std::uint64_t> peak_allocated_;
  std::uint64_t high_water_ = 0;
};

}  // namespace comet
