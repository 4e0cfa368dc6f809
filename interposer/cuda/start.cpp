// Decides whether this process gets the CUDA tap.
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>

#include "config/load.hpp"
#include "interposer/cuda/dispatch.hpp"
#include "interposer/cuda/hooks/imports.hpp"
#include "interposer/entry.hpp"
#include "profiler/log.hpp"

namespace comet::tap {
namespace {

/// Why not, or null.
const char* objection(const Settings& settings) {
  if (running_core() != nullptr || settings.tap == TapChoice::torch) return "the PyTorch tap was chosen";
  if (settings.method == Method::off) return "the policy is off";
  if (settings.tap == TapChoice::cuda) return nullptr;
  // Any Python may import PyTorch later on.
  if (dlsym(RTLD_DEFAULT, "PySys_AddAuditHook") != nullptr || loaded_library("libc10.so") != nullptr) {
    return "this is a Python or PyTorch process; `tap: cuda` overrides that";
  }
  if (loaded_library("libnccl.so") != nullptr || loaded_library("libmpi") != nullptr) {
    return "NCCL or MPI is loaded, and may share device memory; `tap: cuda` overrides that";
  }
  return nullptr;
}

std::string cudnn_version() {
  void* library = dlopen(loaded_library("libcudnn.so"), RTLD_LAZY | RTLD_NOLOAD);
  const auto get = reinterpret_cast<std::size_t (*)()>(dlsym(library, "cudnnGetVersion"));
  return get != nullptr ? "cuDNN " + std::to_string(get()) : "cuDNN";
}

void start(Switchboard& switchboard) {
  Settings settings = settings_for(nullptr);
  if (const char* reason = objection(settings)) {
    switchboard.state = State::off;
    log(Level::debug, std::string("the CUDA tap is off: ") + reason);
    return;
  }
  settings.host_pool_size = 0;
  if (start_core(std::move(settings), "cuda", cudnn_version())) connect(switchboard, *running_core());
}

}  // namespace
}  // namespace comet::tap

/// libcomet.so calls it as a process starts that links to both cuDNN and the driver.
extern "C" [[gnu::visibility("default")]] void comet_cuda_tap_redirect(comet::tap::Switchboard* switchboard) {
  try {
    comet::tap::redirect_imports(*switchboard);
  } catch (const std::exception&) {
    switchboard->bypassed = true;
  }
}

/// libcomet.so calls it once, when a process that has loaded cuDNN first uses a device.
extern "C" [[gnu::visibility("default")]] void comet_cuda_tap_start(comet::tap::Switchboard* switchboard) {
  try {
    comet::tap::start(*switchboard);
  } catch (const comet::PolicyError& error) {
    comet::log(comet::Level::error, error.what());
    std::fflush(nullptr);
    std::_Exit(2);
  } catch (const std::exception& error) {
    switchboard->state = comet::tap::State::off;
    comet::log(comet::Level::warning, std::string("cannot start, so nothing is compressed: ") + error.what());
  }
  dlerror();  // The program must not find our failed lookups there.
}
