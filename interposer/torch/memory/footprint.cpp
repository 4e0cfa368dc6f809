#include "interposer/torch/memory/footprint.hpp"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "interposer/torch/hooks/tap.hpp"
#include "interposer/torch/memory/allocator.hpp"
#include "interposer/torch/pytorch/unseen.hpp"
#include "runtime/host/system_memory.hpp"

namespace comet::pytorch {
namespace {

using Bytes = std::uint64_t;

struct Observer {
  HostGauge host;
  DeviceGauge gpu;
  Census census;
  Bytes context = 0;  ///< Of the GPU, as of the last census.
  /// The next two are set only within a backward pass, which keeps the parameters alive anyway.
  Object counter;               ///< The last census.
  std::vector<Object> awaited;  ///< The parameters that have no gradient yet.

  void let_go() {
    counter = {};
    awaited.clear();
  }
};

// The tap's lock guards it, and it is never destroyed.
auto& observer = *new Observer;

Object cuda_helpers() { return tap().helpers.attr("cuda"_name); }

Bytes smallest_counted(std::optional<int> gpu) { return !gpu && is_torch_served() ? smallest_pooled : 0; }

void take_census(Observation& seen, std::optional<int> gpu, bool is_in_backward) {
  const Object found =
      tap().helpers.call("Census"_name, tap().stack.models(current_frame()), gpu, smallest_counted(gpu));
  const auto bytes = [&](python::Name name) { return found.attr(name).as<Bytes>(); };
  observer.census = {bytes("weights"_name), bytes("gradients"_name), bytes("optimizer"_name),
                     bytes("uncounted"_name)};
  seen.model = {bytes("float32_weights"_name), bytes("optimizer_values"_name),
                found.attr("optimizer_name"_name).as<std::string>(), found.attr("is_fused"_name).as<bool>(),
                found.attr("is_sharded"_name).as<bool>()};
  if (is_in_backward) {
    observer.counter = found;
    observer.awaited = found.attr("awaited"_name).as<std::vector<Object>>();
  }
  seen.capacity = gpu ? cuda_helpers().call("capacity"_name, *gpu).as<Bytes>() : host_memory().capacity;
}

void add_new_gradients(std::optional<int> gpu) {
  for (std::size_t index = observer.awaited.size(); index-- > 0;) {
    const Object gradient = observer.awaited[index].attr("grad"_name);
    if (gradient.is_none()) continue;
    observer.awaited.erase(observer.awaited.begin() + static_cast<std::ptrdiff_t>(index));
    const Bytes size = internals().is_plain(gradient)
                           ? gradient.attr("nbytes"_name).as<Bytes>()
                           : observer.counter.call("count"_name, std::vector{gradient})[0].as<Bytes>();
    observer.census.gradients += size;
    if (size < smallest_counted(gpu)) observer.census.uncounted += size;
  }
}

MemoryReading read_gauge(std::optional<int> gpu, bool reads_context) {
  if (!gpu) return is_torch_served() ? observer.host.read(tap().core.pool()) : observer.host.read_malloc();
  const auto [allocated, peak, gaps, reserved] =
      cuda_helpers().call("allocator_figures"_name, *gpu).as<std::tuple<Bytes, Bytes, Bytes, Bytes>>();
  if (reads_context) observer.context = cuda_helpers().call("context_size"_name, *gpu, reserved).as<Bytes>();
  return observer.gpu.read({allocated, peak, gaps, observer.context});
}

void observe(Wanted wanted, Actor actor) {
  const Unseen unseen;
  if (wanted == Wanted::census) observer.let_go();
  const int device = Core::Locked(tap().core).runtime().main_device();
  const auto gpu = device == host_device ? std::nullopt : std::optional(device);
  if (gpu && internals().c_module.call("_cuda_isCurrentStreamCapturing"_name).as<bool>()) return;

  Observation seen{.on_device = gpu.has_value()};
  if (wanted == Wanted::census) {
    const bool is_in_backward = Core::Locked(tap().core).peak_watch().phase() == StepPhase::backward;
    take_census(seen, gpu, is_in_backward);
  } else if (wanted == Wanted::gradients) {
    add_new_gradients(gpu);
  }
  seen.census = observer.census;
  seen.memory = read_gauge(gpu, wanted == Wanted::census);
  Core::Locked(tap().core).peak_watch().note(seen, actor);
}

}  // namespace

void observe_memory(Wanted wanted, Actor actor) {
  if (wanted == Wanted::nothing) return;
  const auto fault = tap().fault_in([&] { observe(wanted, actor); });
  if (!fault) return;
  observer.let_go();
  Core::Locked(tap().core).peak_watch().stop();
  tap().warn("peak", "the report will not split the peak into its parts, after a fault: " + *fault);
}

}  // namespace comet::pytorch
