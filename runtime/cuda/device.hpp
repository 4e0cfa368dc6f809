// Stores tensors that live on a CUDA device.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "runtime/cuda/context.hpp"
#include "runtime/cuda/mailbox.hpp"
#include "runtime/cuda/pinned_tier.hpp"
#include "runtime/cuda/timings.hpp"
#include "runtime/cuda/watches.hpp"
#include "runtime/device.hpp"

namespace comet::cuda {

/// Whether an eighth of the host's memory would still be free without so many more bytes. Each rank asks as
/// it grows, so that they need not agree on their shares.
bool host_can_spare(std::size_t bytes);

struct Options {
  Image image;
  Allocator allocator;
  /// Told why tensors are left alone.
  std::function<void(const std::string& message)> warn;
  std::size_t segment_values = max_segment_values;
  std::function<bool(std::size_t bytes)> may_pin = host_can_spare;
};

/// It first calls the driver when it is shown a buffer, and then tests itself. After a failure of that test
/// or of any driver call it accepts nothing more, but still restores. A test with no room is tried again.
///
/// Not thread-safe. It must outlive what it stores.
class CudaDevice final : public Device {
 public:
  CudaDevice(int number, Options options);

  void warn_through(std::function<void(const std::string& message)> warn) { options_.warn = std::move(warn); }

  /// Only the first buffer of each stream costs a call to the driver.
  bool accepts(const Buffer& buffer) override;
  [[nodiscard]] bool is_queued() const override { return true; }
  StoreResult store(const Spec& spec, const Buffer& source, const StoreOptions& options) override;
  /// Without a fixed rate it counts every tile, and waits.
  std::size_t estimate(const Spec& spec, const Buffer& source) override;
  void perturb(const Spec& spec, const Buffer& source, const Buffer& target) override;
  Statistics measure(DType type, const Buffer& values) override;
  std::vector<Statistics> measure_channels(DType type, const Buffer& values, std::size_t channels,
                                           std::uint64_t inner) override;
  Part allocate(std::size_t size, void* stream) override;
  void copy(const Buffer& source, const Buffer& target) override;
  Tier* host_tier() override;
  std::unique_ptr<Timing> start_timing(void* stream) override;
  std::optional<Magnitudes> take_magnitudes(std::uint32_t place) override { return watches_.take(place); }
  Later<Statistics> measure_later(DType type, const Buffer& values, std::size_t channels,
                                  std::uint64_t inner) override;
  Later<float> copy_later(const Buffer& floats) override;
  Fences take_fences() override { return mailbox_.take_fences(); }

 private:
  /// Throws unless it `accepts`.
  Context& context_for(const Buffer& buffer);
  /// For work that needs no kernel, and so no test.
  Context& context();

  int number_;
  Options options_;
  std::unique_ptr<Context> context_;
  std::optional<PinnedTier> pinned_;
  std::optional<Timings> timings_;
  Mailbox mailbox_;
  Watches watches_;
  std::set<void*> accepted_streams_;
  bool tested_ = false, given_up_ = false;
};

/// Makes each device at its first use.
DeviceLookup make_devices(Options options);

}  // namespace comet::cuda
