#include "interposer/torch/memory/cuda_devices.hpp"

#include <map>
#include <memory>
#include <utility>

#include "interposer/torch/memory/device_memory.hpp"
#include "runtime/cuda/device.hpp"

namespace comet {
namespace {

using cuda::CudaDevice;

// Under the core's lock. Never destroyed, as the devices hold tensors.
auto& devices = *new std::map<int, std::unique_ptr<CudaDevice>>;
auto& shared_options = *new cuda::Options;

Device* find_device(int number) {
  auto& device = devices[number];
  if (!device) device = std::make_unique<CudaDevice>(number, shared_options);
  return device.get();
}

}  // namespace

void use_cuda_devices(const Core::Locked& core, const std::string& device_type) {
  // Devices are called only under the core's lock, which guards the report too.
  const auto warn = [&report = core.report()](const std::string& message) { report.warn("cuda", message); };
  shared_options = {cuda::built_image(), torch_allocator(device_type), warn};
  core.set_accelerators(find_device);
}

void test_cuda_device(Core& core, const Buffer& buffer) {
  std::string warning;
  std::unique_ptr<CudaDevice> device;
  {
    const Core::Locked locked(core);
    device = std::make_unique<CudaDevice>(buffer.device, shared_options);
    device->warn_through([&](const std::string& message) { warning = message; });
  }
  device->accepts(buffer);  // No other thread knows of it yet, so this needs no lock.
  const Core::Locked locked(core);
  if (!warning.empty()) shared_options.warn(warning);
  device->warn_through(shared_options.warn);
  devices.try_emplace(buffer.device, std::move(device));
}

}  // namespace comet
