#include "interposer/torch/hooks/tap.hpp"

#include <dlfcn.h>

#include <stdexcept>

namespace comet::pytorch {
namespace {

Tap* the_tap = nullptr;

/// GOMP_parallel, in the OpenMP library that PyTorch's operators run on.
Team find_thread_team() {
  if (!internals().c_module.lookup("has_openmp").as<bool>()) return nullptr;
  void* library = dlopen("libtorch_cpu.so", RTLD_NOLOAD | RTLD_LAZY);
  void* team = library == nullptr ? nullptr : dlsym(library, "GOMP_parallel");
  dlerror();  // The program must not find a failed lookup there.
  return reinterpret_cast<Team>(team);
}

}  // namespace

void start_tap(Core& core) { the_tap = new Tap(core); }

Tap& tap() {
  if (the_tap == nullptr) throw std::logic_error("the library has not been started");
  return *the_tap;
}

ThreadState& this_thread() {
  thread_local ThreadState state;
  return state;
}

void Tap::warn(const std::string& topic, const std::string& message) {
  Core::Locked(core).report().warn(topic, message);
}

void Tap::step_aside(const std::string& fault) {
  is_working = false;
  warn("tap", "tensors stay uncompressed from here on, after a fault: " + fault);
}

bool Tap::is_active() const {
  return is_working && this_thread().pauses == 0 && (paused_passes == 0 || !internals().is_inside_backward());
}

void Tap::send_context() {
  static std::optional<Team> team;
  if (!team) team = find_thread_team();
  const auto threads = internals().torch.call("get_num_threads"_name).as<std::uint32_t>();
  const auto rank = helpers.call("rank"_name).as<std::uint64_t>();
  const Core::Locked locked(core);
  locked.set_workers({*team, threads});
  locked.runtime().set_rank(rank);
  needs_context = false;
}

void Tap::wait_for(std::shared_ptr<Fence> fence) {
  const TapLock::Released unlocked(lock);
  const python::WithoutGil waiting;
  fence->wait();
  const Core::Locked locked(core);  // A fence may be destroyed only under it.
  fence.reset();
}

}  // namespace comet::pytorch
