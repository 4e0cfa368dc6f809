#include "interposer/torch/hooks/streams.hpp"

#include <algorithm>
#include <deque>
#include <set>
#include <stdexcept>
#include <utility>

#include "interposer/torch/hooks/tap.hpp"
#include "interposer/torch/memory/cuda_devices.hpp"
#include "interposer/torch/memory/last_resort.hpp"

namespace comet::pytorch {
namespace {

auto& streams_in_use = *new std::vector<std::weak_ptr<Stream>>;

std::vector<std::shared_ptr<Stream>> live_streams() {
  std::vector<std::shared_ptr<Stream>> live;
  for (const auto& each : streams_in_use) {
    if (auto stream = each.lock()) live.push_back(std::move(stream));
  }
  return live;
}

Object torch_cuda() { return internals().torch.attr("cuda"_name); }
Object cuda_helpers() { return tap().helpers.attr("cuda"_name); }

std::shared_ptr<Stream> stream_now_on(const TorchDevice& device) {
  void* handle = device.current_stream();
  for (const auto& each : streams_in_use) {
    auto stream = each.lock();
    if (stream && &stream->device == &device && stream->handle == handle) return stream;
  }
  auto stream = std::make_shared<Stream>(
      Stream{device, handle, torch_cuda().call("current_stream"_name, device.number())});
  std::erase_if(streams_in_use, [](const auto& each) { return each.expired(); });
  streams_in_use.emplace_back(stream);
  return stream;
}

/// `torch.compile(mode="reduce-overhead")` counts on saved tensors staying at their addresses.
bool has_compiled_graphs(const TorchDevice& device) {
  return internals().imported("torch._inductor.cudagraph_trees"_name) &&
         cuda_helpers().call("has_compiled_graphs"_name, device.number()).as<bool>();
}

/// Returns whether the core can take such tensors.
bool open_cuda(const Object& device, int number) {
  const auto fault = tap().fault_in([&] {
    cuda_helpers().call("check_allocator"_name);
    const bool has_to_fit = Core::Locked(tap().core).runtime().has_to_fit();
    const auto capacity = has_to_fit ? cuda_helpers().call("capacity"_name, number).as<std::uint64_t>() : 0;
    if (tap().core.settings().offload != Offload::none) give_back_when_full(tap().core);
    const auto type = device.attr("type"_name).as<std::string>();
    const Core::Locked core(tap().core);
    use_cuda_devices(core, type);
    core.runtime().use_accelerator(number, capacity);
  });
  if (fault) tap().warn("cuda", "tensors on the GPU stay uncompressed: " + *fault);
  return !fault;
}

}  // namespace

TorchDevice::TorchDevice(Object device)
    : device_(std::move(device)), is_cpu_(device_.attr("type"_name).as<std::string>() == "cpu") {
  const auto index = cuda_helpers().call("index_of"_name, device_).as<std::optional<int>>();
  if (!index) {
    number_ = is_cpu_ ? host_device : other_device;
  } else if (open_cuda(device_, *index)) {
    number_ = *index;
    current_stream_ = internals().c_module.lookup("_cuda_getCurrentRawStream");
    is_capturing_ = internals().c_module.lookup("_cuda_isCurrentStreamCapturing");
  }
}

TorchDevice& TorchDevice::of(const Object& memory) {
  static auto& known = *new std::deque<TorchDevice>;
  const Object device = memory.attr("device"_name);
  for (TorchDevice& each : known) {
    if (python::unless_failed(PyObject_RichCompareBool(each.device_.get(), device.get(), Py_EQ)) == 1)
      return each;
  }
  return known.emplace_back(TorchDevice(device));
}

void* TorchDevice::current_stream() const {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return is_cuda() ? reinterpret_cast<void*>(current_stream_(number_).as<std::uintptr_t>()) : nullptr;
}

bool TorchDevice::is_capturing() const { return is_cuda() && is_capturing_().as<bool>(); }

const Object& TorchDevice::nothing(const ValueType& type) {
  for (const auto& [known, tensor] : nothing_) {
    if (known == &type) return tensor;
  }
  return nothing_.emplace_back(&type, empty_tensor(type.dtype, device_)).second;
}

void TorchDevice::test_once() {
  if (is_tested_) return;
  constexpr std::size_t size = 16;
  const Object storage = internals().storage_class.apply(python::make_tuple(size),
                                                         python::make_dict({{"device"_name, device_}}));
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  auto* data = reinterpret_cast<std::byte*>(storage.call("data_ptr"_name).as<std::uintptr_t>());
  const Buffer buffer{data, size, number_, current_stream()};
  {
    const TapLock::Released unlocked(tap().lock);
    const python::WithoutGil waiting;
    test_cuda_device(tap().core, buffer);
  }
  is_tested_ = true;
}

StreamUse::StreamUse(TorchDevice& device)
    : device_(device), own_(device.is_cuda() ? stream_now_on(device) : nullptr) {}

void StreamUse::note_save() {
  if (!own_) return;
  // No one stream comes after every write to what two streams saved; and a graph replays addresses.
  const bool is_in_graph = device_.is_capturing() || has_compiled_graphs(device_);
  if (is_in_graph || !is_current()) other_users_.push_back(stream_now_on(device_));
  if (is_in_graph) {
    tap().warn("cuda_graphs", "tensors that CUDA graphs may use stay uncompressed");
  } else {
    device_.test_once();
  }
}

void StreamUse::note_unpack() {
  if (device_.is_capturing()) other_users_.push_back(stream_now_on(device_));
}

void StreamUse::note_read(const Object& view) const {
  if (!was_restored_ || is_current()) return;
  const Object reader = torch_cuda().call("current_stream"_name, device_.number());
  reader.call("wait_stream"_name, own_->object);
  view.call("record_stream"_name, reader);
}

void StreamUse::note_release(const Object& storage) const {
  if (!own_ || was_restored_ || streams_in_use.size() == 1) return;
  // Another stream may be reading it, in a script that is correct only because autograd held on.
  for (const auto& other : live_streams()) {
    if (&other->device != &device_ || other == own_) continue;
    const Object bytes = empty_tensor(internals().torch.attr("uint8"_name), device_.object());
    bytes.call("set_"_name, storage).call("record_stream"_name, other->object);
  }
}

void StreamUse::note_restore() {
  if (device_.is_capturing()) {
    throw std::runtime_error(
        "a CUDA graph under capture reads a tensor that has been compressed. Capture the forward pass too, "
        "or "
        "run it inside comet_runtime.paused().");
  }
  was_restored_ = true;
}

void StreamUse::make_current(With& scope) const {
  if (!is_current()) scope.enter(torch_cuda().call("stream"_name, own_->object));
}

bool prepare_streams_for_backward() {
  const auto streams = live_streams();
  if (streams.empty()) return true;
  // A sample waits for the GPU, which a capture forbids.
  if (streams.front()->device.is_capturing()) return false;
  std::set<int> devices;
  for (const auto& stream : streams) devices.insert(stream->device.number());
  for (const int device : devices) {
    const auto peak = torch_cuda().call("max_memory_allocated"_name, device).as<std::uint64_t>();
    Core::Locked(tap().core).runtime().ledger().note_device_peak(peak);
  }
  // It also hands tensors from node to node, unknown to the engine, which is safe only within a stream.
  return streams.size() == devices.size();
}

}  // namespace comet::pytorch
