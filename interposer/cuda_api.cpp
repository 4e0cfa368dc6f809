// The part of the C ABI that opens CUDA devices to the runtime.
#include <map>
#include <memory>
#include <string>

#include "interposer/entry.hpp"
#include "interposer/torch/memory/device_memory.hpp"
#include "runtime/cuda/device.hpp"

using comet::with_core;
using Locked = comet::Core::Locked;

namespace {

using comet::cuda::CudaDevice;

// Under the core's lock. Never destroyed, as the devices hold tensors.
auto& devices = *new std::map<int, std::unique_ptr<CudaDevice>>;
auto& shared_options = *new comet::cuda::Options;

comet::Device* find_device(int number) {
  auto& device = devices[number];
  if (!device) device = std::make_unique<CudaDevice>(number, shared_options);
  return device.get();
}

}  // namespace

int comet_torch_use_cuda(const char* device_type) {
  return with_core([&](const Locked& core) {
    // Devices are called only under the core's lock, which guards the report too.
    const auto warn = [&report = core.report()](const std::string& message) { report.warn("cuda", message); };
    shared_options = {comet::cuda::built_image(), comet::torch_allocator(device_type), warn};
    core.set_accelerators(find_device);
  });
}

int comet_test_device(const comet_buffer* buffer) {
  std::string warning;
  std::unique_ptr<CudaDevice> device;
  const int status = with_core([&](const Locked& /*core*/) {
    device = std::make_unique<CudaDevice>(buffer->device, shared_options);
    device->warn_through([&](const std::string& message) { warning = message; });
  });
  if (status < 0) return status;
  device->accepts(comet::to_buffer(*buffer));  // No other thread knows of it yet, so this needs no lock.
  return with_core([&](const Locked& /*core*/) {
    if (!warning.empty()) shared_options.warn(warning);
    device->warn_through(shared_options.warn);
    devices.try_emplace(buffer->device, std::move(device));
  });
}

int comet_note_device_peak(uint64_t bytes) {
  return with_core([&](const Locked& core) { core.runtime().ledger().note_device_peak(bytes); });
}
