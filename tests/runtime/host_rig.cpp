#include <algorithm>

#include "runtime/host/host_device.hpp"
#include "tests/runtime/rig.hpp"

namespace comet::test {
namespace {

class HostRig final : public Rig {
 public:
  Device& device() override { return device_; }
  Buffer allocate(std::size_t size) override { return {new std::byte[size], size}; }
  void release(const Buffer& buffer) override { delete[] buffer.data; }
  void write(const Buffer& buffer, std::span<const std::byte> bytes) override {
    std::ranges::copy(bytes, buffer.data);
  }
  Bytes read(const Buffer& buffer) override { return {buffer.data, buffer.data + buffer.size}; }

 private:
  Workers workers_;
  HostDevice device_{nullptr, workers_};
};

}  // namespace

std::unique_ptr<Rig> make_rig() { return std::make_unique<HostRig>(); }

}  // namespace comet::test
