#include "interposer/cuda/dispatch.hpp"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <future>
#include <thread>

#include "interposer/cuda/calls/backend.hpp"
#include "interposer/cuda/calls/describe.hpp"
#include "interposer/cuda/calls/transposition.hpp"
#include "interposer/cuda/hooks/imports.hpp"
#include "interposer/cuda/training/tap.hpp"
#include "profiler/kernel_order.hpp"
#include "profiler/log.hpp"

namespace comet::tap {
namespace {

// The first calls of a run are enough to see how a program is understood.
constexpr unsigned most_logged = 200;
constexpr std::size_t least_room = 1 << 20;
// Restoring a whole device takes seconds. After this long, the driver is taken to be waiting for the
// callback.
constexpr std::chrono::seconds rescue_patience{60};

/// All but the atomics is guarded by the core's lock. Never destroyed: static destructors free device memory.
///
/// A library's constructor holds the loader's lock, and may call a hooked function. So whatever may take that
/// lock, as a lookup or CUPTI does, is done before the core's is taken.
struct Shared {
  Switchboard& switchboard;
  Core& core;
  Backend backend;
  Transposition transposition;
  std::optional<Tap> tap;  ///< From the first allocation on.
  std::atomic<bool> has_tap = false;
  std::atomic<bool> is_over = false;  ///< The tap has stopped, or there will be none.
  std::atomic<bool> learning = false, auditing = false;
  unsigned logged = 0;
};

Shared* shared = nullptr;
std::atomic<std::uint64_t> launches{0};
thread_local unsigned own_work = 0;  // The tap's calls go through the hooks too.
thread_local unsigned hooks_entered = 0;
// Why the tap last could not restore. After a fault of the program's own, it is that fault's status.
thread_local int driver_failure = cuda::out_of_memory;
thread_local const Visit* library_call = nullptr;

/// Runs `body` under the lock. If it fails, the tap stops. Returns whether the program's memory is usable.
template <class Body>
bool guarded(Body body) noexcept {
  const Counted own(own_work);
  const Core::Locked core(shared->core);
  std::string reason;
  try {
    body(core);
    return true;
  } catch (const std::exception& error) {
    reason = error.what();
  }
  try {
    if (shared->tap) {
      shared->tap->stop(reason);
      shared->is_over = true;
    } else if (!shared->is_over.exchange(true)) {
      core.report().open();
      core.report().warn("stop", "nothing is compressed: " + reason);
    }
    return true;
  } catch (const std::exception& error) {
    const auto* of_driver = dynamic_cast<const cuda::DriverError*>(&error);
    driver_failure = of_driver != nullptr ? of_driver->status() : cuda::unknown_error;
    core.report().warn("restore",
                       std::string("a call fails, as buffers cannot be restored: ") + error.what());
    return false;
  }
}

/// Runs `body` with no lock held. Its failure is for the body of a later `guarded` to throw again.
template <class Body>
std::exception_ptr unlocked(Body body) noexcept {
  const Counted own(own_work);
  try {
    body();
    return nullptr;
  } catch (const std::exception&) {
    return std::current_exception();
  }
}

int failure_of(const Hook& hook) {
  constexpr int nccl_failed = 1;
  const std::array statuses{driver_failure, nvidia::cudnn_failed, nvidia::cublas_failed, nccl_failed};
  return statuses[static_cast<std::size_t>(hook.library)];
}

/// CUPTI has seen a call that the hooks did not, and that may touch a buffer with no pages. A callback must
/// not call CUDA, so it waits while another thread stops the tap.
void rescue(const char* function) noexcept {
  try {
    static const auto deadline = std::chrono::steady_clock::now() + rescue_patience;
    static const std::shared_future<void> stopped = [&] {
      std::packaged_task task([reason = std::string("CUPTI saw ") + function + " pass the hooks unseen"] {
        guarded([&](const auto& /*core*/) { throw std::runtime_error(reason); });
      });
      auto future = task.get_future();
      std::thread(std::move(task)).detach();
      return future;
    }();
    stopped.wait_until(deadline);
  } catch (const std::exception&) {
    shared->switchboard.bypassed = true;  // The next hooked call stops it.
  }
}

void begin_learning() {
  const Counted own(own_work);
  launches = 0;
  shared->auditing =
      KernelOrder::subscribe({[] { return own_work > 0; }, [] { return hooks_entered > 0; }, rescue});
  if (!shared->auditing) log(Level::debug, "CUPTI is missing or in use, so launches are not audited");
  shared->learning = true;
}

void end_learning() {
  if (!shared->learning.exchange(false)) return;
  const Counted own(own_work);
  const KernelOrder::Summary summary = KernelOrder::end_learning();
  const bool audited = shared->auditing.exchange(false);
  log(Level::debug, "launches: " + std::to_string(launches) + " seen, " +
                        (audited ? std::to_string(summary.launches) + " by CUPTI, " : "") +
                        "with a period of " + std::to_string(summary.period));
}

void check_routes() {
  if (shared->switchboard.bypassed)
    throw std::runtime_error("the program reaches the driver in a way that cannot be followed");
}

void note_launch(const Operation& launch, const Core::Locked& core) {
  ++launches;
  if (shared->auditing) return;
  KernelOrder::note(shared->learning || core.runtime().ledger().detailed() ? launch.kernel : nullptr);
}

/// 0 if the allocation is left to the driver.
Address allocate_in_tap(std::size_t size, CUstream_st* stream) {
  if (shared->is_over) return 0;
  const std::exception_ptr failure = shared->has_tap ? nullptr : unlocked(Pages::load_driver);
  Address address = 0;
  bool is_first = false;
  guarded([&](const Core::Locked& core) {
    if (shared->is_over) return;
    if (failure) std::rethrow_exception(failure);
    check_routes();
    if (!shared->tap) {
      shared->tap.emplace(core, shared->core.settings());
      shared->has_tap = is_first = true;
    }
    try {
      address = shared->tap->allocate(size, stream);
    } catch (const OutOfMemory&) {
      return;  // The driver gives the program its own answer.
    }
  });
  if (is_first) begin_learning();
  return address;
}

/// Passes an allocation on, and tries again for as long as the tap can give memory back.
int allocate_in_driver(const Call& call) {
  for (;;) {
    const int status = call.pass_on();
    bool made_room = false;
    if (status == cuda::out_of_memory)
      guarded([&](const auto& /*core*/) { made_room = shared->tap && shared->tap->make_room(call.get(1)); });
    if (!made_room) return status;
  }
}

int allocate(const Call& call) {
  auto* result = call.get<Address*>(0);
  const std::size_t size = call.get(1);
  // What a library allocates for itself is never an activation.
  if (library_call != nullptr || result == nullptr) return allocate_in_driver(call);
  if (const Address address = allocate_in_tap(size, call.stream())) {
    *result = address;
    return cuda::success;
  }
  const int status = allocate_in_driver(call);
  if (status == cuda::success && shared->core.settings().method == Method::observe) {
    guarded([&](const auto& /*core*/) {
      if (shared->tap) shared->tap->watch(*result, size);
    });
  }
  return status;
}

int release(const Call& call) {
  const bool is_ordered = call.has(Meaning::stream);
  bool is_ours = true;
  const bool usable = guarded([&](const auto& /*core*/) {
    shared->transposition.forget(call.get(0));
    is_ours = shared->tap &&
              shared->tap->release(call.get(0), is_ordered ? std::optional(call.stream()) : std::nullopt);
  });
  return !usable ? failure_of(call.hook()) : is_ours ? cuda::success : call.pass_on();
}

/// A program may take all that it is told is free. But one that is told of none may give up, as Darknet does.
int tell_room(const Call& call) {
  const int status = call.pass_on();
  auto* room = call.get<std::size_t*>(0);
  guarded([&](const auto& /*core*/) {
    if (status != cuda::success || room == nullptr || !shared->tap) return;
    *room = std::max(*room - std::min(*room, shared->tap->owed()), std::min(*room, least_room));
  });
  return status;
}

/// The part of describing a call that depends on earlier ones.
void complete_description(const Call& call, Operation& operation, const Core::Locked& core) {
  if (call.hook().kind == Kind::execute) operation = shared->backend.describe(call, operation.stream);
  shared->transposition.orient(operation);
  if (operation.kind == Kind::launch) note_launch(operation, core);
  if (operation.is_layer() && shared->logged < most_logged) {
    ++shared->logged;
    log(Level::debug, to_text(operation));
  }
}

/// A call that uses device memory.
int run(const Call& call) {
  const Hook& hook = call.hook();
  Visit visit{.outer = library_call};
  bool began = false;
  bool has_room = true;
  bool has_learnt = shared->is_over;
  bool usable = true;
  if (!shared->is_over && (shared->has_tap || hook.library != Library::driver)) {
    const std::exception_ptr failure = unlocked([&] {
      visit.operation = hook.kind == Kind::execute ? Operation{.stream = call.stream()} : describe(call);
    });
    usable = guarded([&](const Core::Locked& core) {
      if (shared->tap && shared->tap->has_stopped()) return;
      if (failure) std::rethrow_exception(failure);
      complete_description(call, visit.operation, core);
      // A tap that could not stop in full goes on restoring on demand.
      if (!shared->tap || !shared->tap->is_passive()) check_routes();
      began = shared->tap.has_value();
      has_learnt = began && !shared->tap->is_learning();
      if (began) has_room = shared->tap->begin(visit);
    });
  }
  if (!has_room) driver_failure = cuda::out_of_memory;
  int status = failure_of(hook);
  if (usable && has_room) {
    library_call = &visit;
    status = call.pass_on();
    library_call = visit.outer;
  }
  if (has_learnt && visit.outer == nullptr) end_learning();
  if (began && visit.needs_end())
    guarded([&](const auto& /*core*/) { shared->tap->end(visit, status == 0); });
  return status;
}

/// A call on one of the backend API's descriptors.
int shadow(const Call& call) {
  const auto note = [&] { guarded([&](const auto& /*core*/) { shared->backend.note(call); }); };
  if (call.hook().kind == Kind::destroy) return note(), call.pass_on();
  const int status = call.pass_on();
  if (status == 0) note();
  return status;
}

bool stop_at(const Hook& hook) {
  return guarded([&](const Core::Locked& core) {
    if (shared->tap && std::strcmp(hook.name, "cuIpcGetMemHandle") == 0) {
      core.report().warn("ipc",
                         "CUDA cannot share the tap's large allocations with another process; if that fails, "
                         "set LIBCOMET_POLICY=off");
    }
    throw std::runtime_error(std::string("the program calls ") + hook.name);
  });
}

/// Nothing if the trampoline is to pass the call on.
std::optional<int> dispatch(const Call& call) {
  const Hook& hook = call.hook();
  switch (hook.kind) {
    case Kind::lookup:
    case Kind::start:
      return std::nullopt;
    case Kind::allocate:
      redirect_imports(shared->switchboard);
      return allocate(call);
    case Kind::allocate_in_pool:
      return allocate_in_driver(call);
    case Kind::release:
      return release(call);
    case Kind::room:
      return tell_room(call);
    case Kind::reset:
      guarded([&](const auto& /*core*/) {
        if (shared->tap) shared->tap->abandon(call.get<int>(0));
      });
      return std::nullopt;
    case Kind::stop:
      // What cuDNN or cuBLAS does within a call, such as making a texture, concerns only that call's buffers.
      return library_call != nullptr || stop_at(hook) ? std::nullopt : std::optional(failure_of(hook));
    case Kind::peer: {
      const bool usable = guarded([&](const auto& /*core*/) {
        if (!shared->tap) throw std::runtime_error("peer access was enabled");
        shared->tap->share_with_peers(
            {call.get<const nvidia::Grant*>(Meaning::grants), call.get(Meaning::count_of_grants)});
      });
      return usable ? std::nullopt : std::optional(failure_of(hook));
    }
    case Kind::create:
    case Kind::destroy:
    case Kind::set:
    case Kind::get:
      return shadow(call);
    default:
      return run(call);
  }
}

bool handle(std::size_t index, void* real, Frame& frame) {
  if (own_work > 0) return false;
  const Counted entered(hooks_entered);
  const auto status = dispatch(Call(index, real, frame));
  if (status) frame.result = static_cast<std::uint64_t>(*status);
  return status.has_value();
}

}  // namespace

void connect(Switchboard& switchboard, Core& core) {
  shared = new Shared{switchboard, core};
  pthread_atfork(nullptr, nullptr, [] { shared->switchboard.state = State::off; });
  std::atexit([] {
    // A signal's handler may exit from inside the tap, which then holds the lock.
    if (shared->switchboard.state != State::on || own_work > 0) return;
    guarded([](const Core::Locked& locked) {
      if (shared->tap) return shared->tap->close();
      locked.report().close({});
    });
  });
  switchboard.handle = handle;
  switchboard.state = State::on;
  redirect_imports(switchboard);
}

}  // namespace comet::tap
