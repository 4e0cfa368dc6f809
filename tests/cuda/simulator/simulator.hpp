// A strict, simulated CUDA driver with two devices. It proves logic, and nothing about speed or a real GPU.
//
// Streams run late, interleaved at random from a seed. Breaches of CUDA's rules are found from the order that
// events and waits promise, so they show whichever way the streams happened to run.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "runtime/cuda/driver.hpp"

struct CUmemPoolHandle_st;

// What a framework calls, beside LIBCOMET_DRIVER_CALLS.
#define LIBCOMET_FRAMEWORK_CALLS(X)                                        \
  X(cuDeviceGetDefaultMemPool, , (CUmemPoolHandle_st**, int))              \
  X(cuInit, , (unsigned))                                                  \
  X(cuMemAllocAsync, , (comet::cuda::Address*, std::size_t, CUstream_st*)) \
  X(cuMemFreeAsync, , (comet::cuda::Address, CUstream_st*))                \
  X(cuMemPoolSetAttribute, , (CUmemPoolHandle_st*, int, void*))

#pragma GCC visibility push(default)
namespace comet::simulator {

struct Settings {
  int driver_version = 13000;
  bool loads_modules = true;
  std::size_t capacity = SIZE_MAX;  ///< Of both devices together.
  /// The kernel of this name does nothing.
  std::string idle_kernel;
  /// The chance that queued work takes another step, at any call.
  double pace = 0.5;
  /// For a framework that computes on the host: all memory counts as device 0's, and work runs at once.
  /// Recent events still take a few queries to pass.
  bool host_memory = false;
};

/// Finishes all queued work, and starts afresh. Streams, events and memory stay.
void restart(std::uint64_t seed, const Settings& settings = {});
/// Finishes all queued work, and gives every breach since the last call. Any left at exit end the process.
std::vector<std::string> take_breaches();

/// Makes one call fail, and have no effect: that which comes after `calls` others.
void fail_after(std::size_t calls);
/// Whether that call has come. If not, it no longer will fail. The thread is left with no context.
bool disarm();
/// The names of the calls since `restart`.
std::vector<std::string> calls();

/// While one exists, this thread's calls neither fail nor count.
class Unobserved {
 public:
  Unobserved();
  ~Unobserved();
  Unobserved(const Unobserved&) = delete;
  Unobserved& operator=(const Unobserved&) = delete;
};

/// Work queued on a stream under capture is a breach, as is waiting outside the relaxed capture mode.
void set_capturing(CUstream_st* stream, bool capturing);
/// Allocated and not yet handed back, now and at most since `restart`.
std::size_t bytes_in_use();
std::size_t peak_bytes();
/// The peak, which then starts again from what is in use.
std::size_t take_peak_bytes();

/// Hears of each call before it has any effect, as CUPTI does. `kernel` is null but for a launch.
using Observer = void (*)(const char* function, const char* kernel);
void observe_calls(Observer next);

}  // namespace comet::simulator

/// For Python: restarts with `Settings::host_memory`, and starts device 0 on this thread.
extern "C" void comet_simulate_on_host(std::uint64_t seed);
/// Since the restart: all calls, and those that may block the host, whether or not the device had caught up.
extern "C" std::size_t comet_calls();
extern "C" std::size_t comet_waits();
/// `observe_calls`, for Python.
extern "C" void comet_hear_of_calls(void (*hear)(const char* function, const char* kernel));
/// The stream that this thread's latest launch names.
extern "C" std::uintptr_t comet_launch_stream();
/// cuLaunchKernel, by a route that no hook knows.
extern "C" void* comet_unhooked_launcher();
/// For programs that do not link to the simulator.
extern "C" void comet_fail_after(std::size_t calls);
#pragma GCC visibility pop
