// The state that the hooks share, and what they do when something goes wrong.
#pragma once

#include <exception>
#include <memory>
#include <optional>
#include <string>

#include "interposer/torch/graph/stack.hpp"
#include "interposer/torch/hooks/lock.hpp"
#include "interposer/torch/pytorch/internals.hpp"
#include "runtime/core.hpp"
#include "runtime/graph/call_sites.hpp"
#include "runtime/graph/checkpoints.hpp"
#include "runtime/graph/step_graph.hpp"

namespace comet::pytorch {

struct Tap {
  explicit Tap(Core& running) : core(running), sites(running), stack(sites) {}

  Core& core;
  TapLock lock;
  CallSites sites;
  Stack stack;
  /// The parts of the adapter that the hooks call where speed does not matter.
  const Object helpers = Object::import("comet_runtime._hooks");

  const bool may_recompute_blocks = farthest_reach(core.settings()) == Reach::blocks;

  /// After a fault, what is stored can be restored, and nothing more is stored.
  bool is_working = true;
  int running_passes = 0;  ///< Backward passes that the core has been told of, on any thread.
  int paused_passes = 0;   ///< The engine runs a GPU's nodes on a thread that no pause covers.
  bool needs_context = true;

  void warn(const std::string& topic, const std::string& message);
  void step_aside(const std::string& fault);
  /// Whether this thread's tensors are to be followed now.
  [[nodiscard]] bool is_active() const;
  /// Tells the core of PyTorch's threads and of this process's rank, which the script may change at any time.
  void send_context();
  /// For a device's work, with neither lock held.
  void wait_for(std::shared_ptr<Fence> fence);

  /// Runs `work`, and returns a description of its fault if it has one. An exception of the script's, such as
  /// one that a signal's handler raises, is no fault, and passes through.
  template <class Work>
  std::optional<std::string> fault_in(const Work& work) {
    try {
      work();
      return std::nullopt;
    } catch (const python::Error& error) {
      if (helpers.call("is_the_scripts"_name, error.exception()).template as<bool>()) throw;
      return Object::own(PyObject_Repr(error.exception().get())).template as<std::string>();
    } catch (const std::exception& error) {
      return error.what();
    }
  }

  /// Runs `work` under the lock, and steps aside if it has a fault.
  template <class Work>
  void run_guarded(const Work& work) {
    const std::lock_guard guard(lock);
    if (const auto fault = fault_in(work)) step_aside(*fault);
  }
};

/// False if the method promises gradients that are identical, bit for bit.
inline bool is_lossy(Method method) { return method != Method::observe && method != Method::lossless; }

/// Makes the tap, which is never destroyed. The core must be running.
void start_tap(Core& core);
/// Throws if there is none.
Tap& tap();

/// Runs `work` on the locked core. If that is for many `bytes`, other threads may run Python meanwhile.
template <class Work>
void with_core(std::size_t bytes, const Work& work) {
  // Getting the GIL back can take milliseconds, which is far longer than the codec needs for less than this.
  constexpr std::size_t smallest_without_gil = std::size_t{32} << 10;
  std::optional<python::WithoutGil> others_may_run;
  if (bytes >= smallest_without_gil) others_may_run.emplace();
  work(Core::Locked(tap().core));
}

/// Each thread numbers its own nodes. It holds no Python object, as it may outlive the interpreter.
struct ThreadState {
  StepGraph step{tap().sites, tap().may_recompute_blocks};
  Checkpoints checkpoints{tap().sites, step.graph()};
  bool awaits_graph =
      false;  ///< Whether it has saved a tensor that needs a label, since its last backward pass.
  int pauses = 0;
};

ThreadState& this_thread();

}  // namespace comet::pytorch
