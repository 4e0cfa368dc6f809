#include "interposer/entry.hpp"

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <string>
#include <utility>

#include "codec/codec.hpp"
#include "config/load.hpp"
#include "interposer/cuda/hooks/hooks.hpp"

namespace comet {
namespace {

std::atomic<Core*> the_core{nullptr};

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

}  // namespace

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

bool start_for_pytorch(const char* policy, const std::string& framework) {
  const std::lock_guard lock(starting);
  if (the_core != nullptr) return !serves_cuda;
  Settings settings = settings_for(policy);
  if (leave_to_cuda_tap(settings, policy == nullptr) || settings.method == Method::off) return false;
  if (settings.method == Method::observe) settings.host_pool_size = 0;
  return start_core(std::move(settings), "torch", framework);
}

}  // namespace comet

/// For `cometctl doctor`.
extern "C" __attribute__((visibility("default"))) const char* comet_simd_target() {
  static const std::string name(comet::simd_target());
  return name.c_str();
}
