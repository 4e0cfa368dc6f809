// The two things that the planner is told: what saved tensors take, and what the whole job does.
#pragma once

#include <cstddef>
#include <cstdint>

namespace comet {

/// The saved tensors that are alive. Each figure in bytes includes the next.
struct Holdings {
  std::size_t tensors = 0;
  std::uint64_t plain = 0;    ///< What they would take with no library.
  std::uint64_t held = 0;     ///< What they do take on their device.
  std::uint64_t resting = 0;  ///< Without those that the program holds, and without restored values.
  std::uint64_t spared = 0;   ///< Those that are as they were only because there was room.
};

/// A reading of the job's memory on its device. Memory that is free for the next tensor does not count.
struct Usage {
  std::uint64_t now = 0;
  std::uint64_t peak = 0;  ///< Since the last reading, as far as that is known.
};

}  // namespace comet
