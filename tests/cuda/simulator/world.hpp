// What the driver's entry points share.
#pragma once

#include <list>
#include <mutex>
#include <optional>

#include "tests/cuda/simulator/machine.hpp"

struct CUctx_st {
  int device;
  comet::simulator::Stream* default_stream = nullptr;  ///< Null until the context is active.
};
struct CUevent_st {
  int device;
  bool has_timing;
  comet::simulator::Clock clock{};
};
struct CUfunc_st {
  int device;
  std::string name;
  bool is_kernel = false;  ///< A CUkernel, which a launch takes in place of a function.
};

namespace comet::simulator {

enum Status : int {
  invalid_value = 1,
  out_of_memory = 2,
  not_initialised = 3,
  invalid_device = 101,
  no_binary = 209,
  not_found = 500,
  unknown = 999
};

struct World {
  std::mutex mutex;
  Machine machine;
  bool initialised = false;
  std::array<CUctx_st, 2> contexts{{{0}, {1}}};
  std::deque<CUevent_st> events;
  std::deque<CUfunc_st> functions;
  std::vector<std::string> calls;
  std::optional<std::size_t> until_failure;
  bool has_failed = false;
};

inline World& world = *new World;  // Tensors outlive static destructors.
inline Machine& machine = world.machine;
/// A thread's stack outlives its destructors too.
inline std::vector<CUctx_st*>& new_context_stack() {
  static auto& stacks = *new std::list<std::vector<CUctx_st*>>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  return stacks.emplace_back();
}
inline thread_local std::vector<CUctx_st*>& context_stack = new_context_stack();
inline thread_local int capture_mode = 0;
inline thread_local int unobserved = 0;

/// A call that the real driver would refuse.
struct Misuse {
  const char* rule;
};

/// Tells the observer of a call. It ends the process if the observer makes one.
void announce(const char* function, const char* kernel);

template <class Body>
int call(const char* name, Body body, const char* kernel = nullptr) {
  announce(name, kernel);
  const std::lock_guard lock(world.mutex);
  machine.drift();
  if (unobserved == 0) {
    world.calls.emplace_back(name);
    if (world.until_failure && (*world.until_failure)-- == 0) {
      world.until_failure.reset();
      world.has_failed = true;
      return unknown;
    }
  }
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return cuda::success;
    } else {
      return body();
    }
  } catch (const Misuse& misuse) {
    machine.breaches.push_back(std::string(name) + ": " + misuse.rule);
    return invalid_value;
  }
}

inline void demand(bool holds, const char* rule) {
  if (!holds) throw Misuse{rule};
}

inline CUctx_st& current() {
  demand(!context_stack.empty(), "the thread has no context");
  return *context_stack.back();
}

inline Stream& any_stream(CUstream_st* handle) {
  return handle == nullptr ? *current().default_stream : *reinterpret_cast<Stream*>(handle);
}

inline Stream& own_stream(CUstream_st* handle) {
  demand(any_stream(handle).device == current().device, "the stream is of another context");
  return any_stream(handle);
}

inline void demand_no_capture() {
  demand(!machine.any_capturing() || capture_mode == comet::cuda::relaxed_capture,
         "it would break a capture");
}

}  // namespace comet::simulator
