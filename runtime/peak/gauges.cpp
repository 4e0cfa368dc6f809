#include "runtime/peak/gauges.hpp"

#include <malloc.h>

#include <algorithm>
#include <utility>

#include "profiler/footprint.hpp"
#include "runtime/host/system_memory.hpp"

namespace comet {

MemoryReading HostGauge::read(PagePool& pool) {
  const Resident resident = resident_memory();
  const PagePool::Load load = pool.take_load();
  MemoryReading reading{.tensors = load.buffers,
                        .most_tensors = high_water_ ? load.most_buffers : load.buffers,
                        .slack = load.padding,
                        .rest = above(resident.now, load.buffers + load.padding + load.warm),
                        .high_water = resident.high_water,
                        .mark = resident.high_water};
  const std::uint64_t before = std::exchange(resident_, resident.now);
  add_unseen_peak(reading,
                  std::max({before, resident.now, reading.most_tensors + reading.slack + reading.rest}));
  return reading;
}

MemoryReading HostGauge::read_malloc() {
  const Resident resident = resident_memory();
  const auto heap = mallinfo2();
  const std::uint64_t in_use = std::min<std::uint64_t>(heap.uordblks + heap.hblkhd, resident.now);
  first_rest_ = first_rest_.value_or(resident.now - in_use);
  // A free chunk need not be resident, so only what has come since the first reading can be slack.
  const auto slack = std::min<std::uint64_t>(heap.fordblks, above(resident.now - in_use, *first_rest_));
  MemoryReading reading{.tensors = in_use,
                        .most_tensors = in_use,
                        .slack = slack,
                        .rest = resident.now - in_use - slack,
                        .high_water = resident.high_water,
                        .mark = resident.high_water,
                        .has_other_objects = true};
  add_unseen_peak(reading, resident.now);
  return reading;
}

void HostGauge::add_unseen_peak(MemoryReading& reading, std::uint64_t expected) {
  if (reading.high_water > high_water_.value_or(UINT64_MAX))
    reading.most_tensors += above(reading.high_water, expected);
  high_water_ = reading.high_water;
}

MemoryReading DeviceGauge::read(const AllocatorFigures& figures) {
  const auto earlier = std::exchange(peak_allocated_, figures.peak_allocated);
  const bool has_risen = earlier && figures.peak_allocated != *earlier;
  high_water_ = std::max(high_water_, figures.peak_allocated + figures.gaps + figures.context);
  return {.tensors = figures.allocated,
          .most_tensors = has_risen ? figures.peak_allocated : figures.allocated,
          .slack = figures.gaps,
          .rest = figures.context,
          .high_water = high_water_,
          .mark = figures.peak_allocated};
}

}  // namespace comet
