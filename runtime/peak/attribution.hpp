// Splits the memory between two readings into the report's parts.
#pragma once

#include <cstdint>
#include <optional>

#include "policy/limit/holdings.hpp"
#include "profiler/footprint.hpp"
#include "runtime/peak/gauges.hpp"

namespace comet {

/// The bytes of the tensors that a framework can name.
struct Census {
  std::uint64_t weights = 0, gradients = 0, optimizer = 0;
  /// Of those: what the gauge does not count among its tensors, such as a file that is mapped.
  std::uint64_t uncounted = 0;
};

/// All that is known of one moment.
struct Snapshot {
  MemoryReading memory;
  Census census;
  Holdings saved;
  std::uint64_t restored = 0;  ///< Of `saved.held`.
};

/// Who has been at work since the last reading.
enum class Actor : std::uint8_t {
  program,
  codec,    ///< libcomet, to store or restore a tensor. What it allocates for that is gone afterwards.
  sampler,  ///< libcomet, to sample gradients. It keeps tensors from one node to the next.
};

class Attribution {
 public:
  /// The next snapshot stands alone. At the start of a step, it also shows anew what the program keeps.
  void restart(bool begins_step);
  /// The highest point since the last snapshot.
  Footprint advance(const Snapshot& now, Actor actor);

 private:
  std::optional<Snapshot> last_;
  /// The least that the tensors with no name have taken in this step, which is what the program keeps
  /// throughout. It is negative where named tensors lie outside the allocator, unknown to the census.
  std::optional<std::int64_t> kept_;
  std::uint64_t sample_bytes_ = 0;
};

}  // namespace comet
