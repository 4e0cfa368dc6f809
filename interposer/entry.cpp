// The part of the C ABI that starts and ends a run.
#include "interposer/entry.hpp"

#include <dlfcn.h>
#include <pthread.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

#include "codec/codec.hpp"
#include "config/load.hpp"
#include "interposer/cuda/hooks/hooks.hpp"
#include "interposer/torch/memory/allocator.hpp"

namespace comet {
namespace {

std::atomic<Core*> the_core{nullptr};
thread_local std::array<char, 2048> last_error{};
// A fence may be destroyed only under the core's lock, which rules out a thread_local that owns one.
auto& obstacles = *new std::map<std::thread::id, std::shared_ptr<Fence>>;

std::recursive_mutex starting;
std::atomic<bool> serves_cuda{false};

/// Returns whether libcomet.so's CUDA tap will take this process instead.
bool leave_to_cuda_tap(const Settings& settings, bool is_from_environment) {
  auto* switchboard = static_cast<tap::Switchboard*>(dlsym(RTLD_DEFAULT, "comet_switchboard"));
  dlerror();  // The program must not find a failed lookup there.
  if (settings.tap != TapChoice::cuda || settings.method == Method::off) {
    auto waiting = tap::State::waiting;
    if (switchboard != nullptr) switchboard->state.compare_exchange_strong(waiting, tap::State::off);
    return false;
  }
  if (switchboard == nullptr || !is_from_environment) {
    throw PolicyError(settings.source +
                      ": `tap: cuda` needs LD_PRELOAD on x86-64, and the policy in LIBCOMET_POLICY");
  }
  // Otherwise the tap would see segments that hold many tensors, and never a free.
  setenv("PYTORCH_NO_CUDA_MEMORY_CACHING", "1", 1);
  return true;
}

int start(const char* policy, const char* tap, const char* framework) {
  const std::lock_guard lock(starting);
  if (the_core != nullptr) return serves_cuda ? 0 : 1;
  Settings settings = settings_for(policy);
  if (leave_to_cuda_tap(settings, policy == nullptr) || settings.method == Method::off) return 0;
  if (settings.method == Method::observe) settings.host_pool_size = 0;
  return start_core(std::move(settings), tap, framework) ? 1 : 0;
}

}  // namespace

Settings settings_for(const char* policy) {
  if (policy == nullptr) policy = std::getenv("LIBCOMET_POLICY");
  return load_settings(policy != nullptr ? policy : "");
}

bool start_core(Settings settings, const std::string& tap, const std::string& framework) {
  const std::lock_guard lock(starting);
  if (the_core != nullptr) return false;
  serves_cuda = tap == "cuda";
  // That tap waits for each buffer anyway, and its formulas for noise are those of the entropy format.
  const bool drops_format =
      serves_cuda && std::exchange(settings.format, Format::entropy) == Format::fixed_rate;
  the_core = new Core(std::move(settings), {report_directory(), tap, framework, std::string(simd_target())});
  if (drops_format) {
    Core::Locked(*the_core).report().warn("format",
                                          "the CUDA tap has no fixed rate, and takes `format: entropy`");
  }
  pthread_atfork([] { running_core()->before_fork(); }, [] { running_core()->after_fork(false); },
                 [] { running_core()->after_fork(true); });
  return true;
}

Core* running_core() noexcept { return the_core.load(std::memory_order_acquire); }

void set_obstacle(std::shared_ptr<Fence> fence) { obstacles[std::this_thread::get_id()] = std::move(fence); }

int fail(const char* message, int code) noexcept {
  static_cast<void>(std::snprintf(last_error.data(), last_error.size(), "%s", message));
  return code;
}

}  // namespace comet

using comet::with_core;
using Locked = comet::Core::Locked;

const char* comet_last_error() { return comet::last_error.data(); }

const char* comet_simd_target() {
  static std::array<char, 32> name{};
  static std::once_flag once;
  std::call_once(once, [] { comet::simd_target().copy(name.data(), name.size() - 1); });
  return name.data();
}

int comet_start(const char* policy, const char* tap, const char* framework) {
  try {
    return comet::start(policy, tap, framework);
  } catch (const comet::PolicyError& error) {
    return comet::fail(error.what(), COMET_BAD_POLICY);
  } catch (const std::exception& error) {
    return comet::fail(error.what());
  }
}

int comet_finish() {
  return with_core([](const Locked& core) { core.report().close(core.runtime().ledger().totals()); });
}

int comet_warn(const char* topic, const char* message) {
  return with_core([&](const Locked& core) { core.report().warn(topic, message); });
}

int comet_wait() {
  comet::Fence* fence = nullptr;
  with_core([&](const Locked& /*core*/) { fence = comet::obstacles[std::this_thread::get_id()].get(); });
  if (fence != nullptr) fence->wait();
  return with_core([](const Locked& /*core*/) { comet::obstacles.erase(std::this_thread::get_id()); });
}

int comet_set_context(void* team, uint32_t threads, uint64_t rank) {
  return with_core([&](const Locked& core) {
    core.set_workers({reinterpret_cast<comet::Team>(team), threads});
    core.runtime().set_rank(rank);
  });
}

int comet_get_totals(comet_totals* totals) {
  return with_core([&](const Locked& core) {
    const auto& run = core.runtime().ledger().totals();
    const auto& step = core.runtime().ledger().last_step();
    *totals = {run.steps,          run.tensors_stored, step.saved_bytes,    step.stored_bytes,
               run.encode_seconds, run.decode_seconds, run.sampling_seconds};
  });
}

int comet_is_lossy() {
  return with_core([](const Locked& /*core*/) {
    const comet::Settings& settings = comet::running_core()->settings();
    return settings.method != comet::Method::observe && settings.method != comet::Method::lossless;
  });
}

int comet_torch_use_pool() {
  return with_core([](const Locked& /*core*/) {
    comet::Core& core = *comet::running_core();
    return core.settings().host_pool_size > 0 && comet::serve_torch_from(core.pool());
  });
}
