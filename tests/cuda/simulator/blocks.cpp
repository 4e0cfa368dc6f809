#include "tests/cuda/simulator/blocks.hpp"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "tests/cuda/simulator/fiber.hpp"

namespace comet::simulator {

std::uint32_t running_thread = 0, running_block = 0, launched_threads = 0, launched_blocks = 0;

namespace {

constexpr std::uint32_t lanes = 32;
constexpr std::uint32_t most_threads = 128;
constexpr std::size_t most_shared = 48 << 10;

enum class Stop : std::uint8_t { done, warp, block };

struct Thread {
  Fiber fiber;
  Stop stop = Stop::done;
  std::uint32_t site = 0, value = 0;
};

/// Who last touched a byte of shared memory, and between which barriers.
struct Shadow {
  static constexpr std::uint8_t atomics = 254, several = 255;
  std::uint32_t written = 0, read = 0;
  std::uint8_t writer = 0, reader = 0;
};

struct Multiprocessor {
  std::array<Thread, most_threads> threads;
  bool sound = false;  ///< Whether every fiber waits at the top of its loop.
  const Kernel* kernel = nullptr;
  const void* arguments = nullptr;
  Guard* guard = nullptr;
  const char* breach = nullptr;
  std::array<std::uint32_t, lanes> lane_values{};
  bool any = false;
  std::uint32_t phase = 0, first_phase = 0;
  std::size_t shared_size = 0;
  alignas(16) std::array<std::byte, most_shared> shared{};
  std::array<Shadow, most_shared> shadows{};
} state;

std::map<std::string, Kernel>& kernels() {
  static std::map<std::string, Kernel> all;
  return all;
}

void stop(Stop why, std::uint32_t site, std::uint32_t value) {
  Thread& thread = state.threads[running_thread];
  thread.stop = why;
  thread.site = site;
  thread.value = value;
  thread.fiber.suspend();
}

void serve() {
  for (;;) {
    if (!state.kernel->is_whole_grid || running_thread == 0) state.kernel->run(state.arguments);
    stop(Stop::done, 0, 0);
  }
}

bool stopped_together(std::span<const Thread> threads) {
  return std::ranges::all_of(threads, [&](const Thread& each) {
    return each.stop == threads[0].stop && each.site == threads[0].site;
  });
}

/// As far as the next barrier.
const char* run_warp(std::uint32_t warp) {
  const auto threads = std::span(state.threads).subspan(std::size_t{warp} * lanes, lanes);
  for (;;) {
    for (std::uint32_t lane = 0; lane < lanes; ++lane) {
      running_thread = warp * lanes + lane;
      threads[lane].fiber.resume();
      if (state.breach != nullptr) return state.breach;
    }
    if (!stopped_together(threads))
      return "a warp's lanes do not all reach the same warp operation or barrier";
    if (threads[0].stop != Stop::warp) return nullptr;
    std::ranges::transform(threads, state.lane_values.begin(), &Thread::value);
  }
}

const char* run_block(std::span<std::uint32_t> warps, std::mt19937_64& random) {
  const auto threads = std::span(state.threads).first(warps.size() * lanes);
  state.first_phase = state.phase + 1;
  state.shared_size = 0;
  do {
    ++state.phase;
    std::ranges::shuffle(warps, random);
    for (const std::uint32_t warp : warps) {
      if (const char* rule = run_warp(warp)) return rule;
    }
    if (!stopped_together(threads)) return "a block's threads do not all reach the same barrier";
    state.any = std::ranges::any_of(threads, &Thread::value);
  } while (threads[0].stop == Stop::block);
  return nullptr;
}

}  // namespace

bool add_kernel(const char* name, Kernel kernel) { return kernels().emplace(name, std::move(kernel)).second; }

const Kernel* find_kernel(const std::string& name) {
  const auto found = kernels().find(name);
  return found == kernels().end() ? nullptr : &found->second;
}

const char* run_kernel(const Kernel& kernel, const void* arguments, std::uint32_t blocks,
                       std::uint32_t threads, Guard& guard, std::mt19937_64& random) {
  launched_blocks = blocks;
  launched_threads = threads;
  if (kernel.is_whole_grid) {
    blocks = 1;
    threads = lanes;
  }
  if (threads == 0 || threads > most_threads || threads % lanes != 0)
    return "a block is one to four whole warps";
  if (!state.sound) {
    for (Thread& thread : state.threads) thread.fiber.reset(serve);
  }
  state.sound = false;
  state.kernel = &kernel;
  state.arguments = arguments;
  state.guard = &guard;
  state.breach = nullptr;
  std::vector<std::uint32_t> warps(threads / lanes);
  std::vector<std::uint32_t> order(blocks);
  std::iota(warps.begin(), warps.end(), 0);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, random);
  for (const std::uint32_t block : order) {
    running_block = block;
    if (const char* rule = run_block(warps, random)) return rule;
  }
  state.sound = true;
  return nullptr;
}

bool meet_block(bool holds, std::uint32_t site) {
  stop(Stop::block, site, holds ? 1 : 0);
  return state.any;
}

const std::array<std::uint32_t, lanes>& meet_warp(std::uint32_t value, std::uint32_t site) {
  stop(Stop::warp, site, value);
  return state.lane_values;
}

void breach(const char* rule) {
  state.breach = rule;
  stop(Stop::done, 0, 0);
  std::abort();  // A stopped kernel's fibers are reset.
}

void* claim_shared(std::size_t size) {
  if (size > most_shared) breach("a block has at most 48 KiB of shared memory");
  state.shared_size = size;
  return state.shared.data();
}

void check_shared(const void* address, std::size_t size, Access access) {
  const std::size_t offset =
      reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(&state.shared);
  if (offset >= state.shared_size || size > state.shared_size - offset)
    breach("out of bounds in shared memory");
  if (offset % size != 0) breach("misaligned in shared memory");
  const auto self = static_cast<std::uint8_t>(running_thread);
  const std::uint32_t phase = state.phase;
  constexpr const char* race = "two threads touch shared memory with no barrier between";
  for (Shadow& byte : std::span(state.shadows).subspan(offset, size)) {
    if (access != Access::write && byte.written < state.first_phase)
      breach("shared memory is read before it is written");
    const bool in_turn = byte.writer == self || (access == Access::atomic && byte.writer == Shadow::atomics);
    if (byte.written == phase && !in_turn) breach(race);
    if (access == Access::read) {
      byte.reader = byte.read == phase && byte.reader != self ? Shadow::several : self;
      byte.read = phase;
      continue;
    }
    if (byte.read == phase && byte.reader != self) breach(race);
    if (byte.written != phase) byte.writer = access == Access::atomic ? Shadow::atomics : self;
    byte.written = phase;
  }
}

void check_global(const void* address, std::size_t size, std::size_t alignment, Access access) {
  if (reinterpret_cast<std::uintptr_t>(address) % alignment != 0) breach("misaligned in device memory");
  if (const char* objection = state.guard->objection(address, size, access)) breach(objection);
}

}  // namespace comet::simulator
