// Stores tensors that live in host memory.
#pragma once

#include "runtime/device.hpp"
#include "runtime/host/arena.hpp"
#include "runtime/host/workers.hpp"

namespace comet {

/// Not thread-safe. It must outlive what it stores.
class HostDevice final : public Device {
 public:
  /// `pool` may be null. `workers` is read at each call, so its owner may change it between calls.
  HostDevice(PagePool* pool, const Workers& workers) : pool_(pool), workers_(workers) {}

  StoreResult store(const Spec& spec, const Buffer& source, const StoreOptions& options) override;
  std::size_t estimate(const Spec& spec, const Buffer& source) override;
  void perturb(const Spec& spec, const Buffer& source, const Buffer& target) override;
  Statistics measure(DType type, const Buffer& values) override;
  std::vector<Statistics> measure_channels(DType type, const Buffer& values, std::size_t channels,
                                           std::uint64_t inner) override;
  Part allocate(std::size_t size, void* stream) override;
  void copy(const Buffer& source, const Buffer& target) override;
  std::unique_ptr<Timing> start_timing(void* stream) override;

 private:
  /// For a spec with a fixed rate, which needs no scratch.
  StoreResult store_in_place(const Spec& spec, const Buffer& source, const StoreOptions& options);
  std::span<std::byte> scratch(std::size_t size);

  PagePool* pool_;
  const Workers& workers_;
  Block scratch_;
};

}  // namespace comet
