// What the system and the container say of the host's memory.
#pragma once

#include <cstdint>
#include <filesystem>

#include "policy/limit/holdings.hpp"
#include "runtime/host/page_pool.hpp"

namespace comet {

struct HostMemory {
  std::uint64_t capacity = 0;
  std::uint64_t room = 0;  ///< What the process could still take.
};

/// The lesser of the system's figures and those of each control group that the process is in. `root` is where
/// /proc and /sys are.
HostMemory host_memory(const std::filesystem::path& root = "/");

struct Resident {
  std::uint64_t now = 0;
  std::uint64_t high_water = 0;  ///< The kernel's mark. It belongs to the program, and is never reset.
};
Resident resident_memory();

/// Reads this process's resident memory, less the pool's warm pages.
class ResidentGauge {
 public:
  explicit ResidentGauge(PagePool& pool) : pool_(pool) {}
  Usage read();

 private:
  PagePool& pool_;
  std::uint64_t high_water_ = 0, warm_ = 0;  ///< At the last reading.
};

}  // namespace comet
