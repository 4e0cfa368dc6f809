// Runs a kernel's blocks one at a time, with a fiber for each thread, and checks what they do.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <random>
#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace comet::simulator {

enum class Access : std::uint8_t { read, write, atomic };

struct Kernel {
  void (*run)(const void* arguments);
  std::vector<std::size_t> parameter_sizes;  ///< `run` gets them one after the other, with no padding.
  /// Its threads never meet, and `run` does the work of them all.
  bool is_whole_grid = false;
};

/// Any module then has a function of this name. Returns true.
bool add_kernel(const char* name, Kernel kernel);
const Kernel* find_kernel(const std::string& name);

/// Decides whether a kernel may touch device memory.
class Guard {
 public:
  virtual ~Guard() = default;
  /// Why not, or null.
  virtual const char* objection(const void* address, std::size_t size, Access access) = 0;
};

/// Blocks, and a block's warps, run in random order. Returns the rule whose breach stopped it, or null.
const char* run_kernel(const Kernel& kernel, const void* arguments, std::uint32_t blocks,
                       std::uint32_t threads, Guard& guard, std::mt19937_64& random);

// For a running thread. A check that fails does not return.

extern std::uint32_t running_thread, running_block, launched_threads, launched_blocks;

/// `site` tells apart the places in the source. Returns whether any thread's `holds` is true.
bool meet_block(bool holds, std::uint32_t site);
/// Returns each lane's value.
const std::array<std::uint32_t, 32>& meet_warp(std::uint32_t value, std::uint32_t site);
void* claim_shared(std::size_t size);
void check_shared(const void* address, std::size_t size, Access access);
void check_global(const void* address, std::size_t size, std::size_t alignment, Access access);
[[noreturn]] void breach(const char* rule);

}  // namespace comet::simulator
#pragma GCC visibility pop
