#include "interposer/torch/hooks/fitting.hpp"

#include <cstdint>
#include <tuple>

#include "interposer/torch/hooks/saved.hpp"
#include "interposer/torch/hooks/tap.hpp"
#include "runtime/host/system_memory.hpp"

namespace comet::pytorch {
namespace {

Usage usage_on_gpu(int device) {
  // A share is one of the whole device, and so is not left for other processes as well.
  const bool counts_others = tap().core.settings().memory_limit.share > 0;
  const auto [now, peak] = tap()
                               .helpers.attr("cuda"_name)
                               .call("usage"_name, device, counts_others)
                               .as<std::tuple<std::uint64_t, std::uint64_t>>();
  return {now, peak};
}

}  // namespace

void read_memory() {
  Core& core = tap().core;
  if (!core.settings().memory_limit.is_set()) return;
  const int device = Core::Locked(core).runtime().main_device();
  if (device != host_device) {
    if (internals().c_module.call("_cuda_isCurrentStreamCapturing"_name).as<bool>()) return;
    const Usage usage = usage_on_gpu(device);
    Core::Locked(core).runtime().note_usage(usage);
    return;
  }
  static ResidentGauge gauge(core.pool());
  const Usage usage = gauge.read();
  const std::uint64_t unused = Core::Locked(core).runtime().note_usage(usage);
  core.pool().discard_warm(unused);
}

void make_fit() {
  const Settings& settings = tap().core.settings();
  if (!settings.memory_limit.is_set() && !settings.memory_budget.is_set()) return;
  if (Core::Locked(tap().core).runtime().wants_usage()) read_memory();
  while (true) {
    const TensorId victim = Core::Locked(tap().core).runtime().victim();
    if (victim == 0) return;
    const auto storage = Storage::find(victim);
    if (!storage) continue;
    if (!storage->memory()) storage->restore();  // The core chooses its encoding again, from the values.
    storage->offer(true);
  }
}

}  // namespace comet::pytorch
