// Whole programs on the simulated driver: in many interleavings, and with each driver call failing in turn.
#include <algorithm>
#include <list>
#include <map>
#include <optional>

#include "runtime/cuda/stored.hpp"
#include "tests/cuda/simulated_rig.hpp"
#include "tests/runtime/program.hpp"
#include "tests/runtime/storing_device.hpp"

namespace comet::test {
namespace {

using testing::IsEmpty;

/// Holds saved tensors as a tap does: it frees an original the moment that it is told to.
class Tap {
 public:
  struct Saved {
    Saved(Rig& on, Bytes with) : rig(on), values(std::move(with)) {}
    Rig& rig;
    Bytes values;
    std::optional<Tensor> original;
    Handle handle;
  };

  explicit Tap(DeviceLookup devices, Format format = Format::entropy)
      : settings_(fixed_settings(format)), runtime_(settings_, policy_, report_, std::move(devices)) {}

  void save(Rig& rig, const Bytes& values, Role role) {
    Saved& each = saved.emplace_back(rig, values);
    each.original.emplace(rig, values);
    each.handle = runtime_.save(0, floats_view(values.size()));
    runtime_.label(each.handle, {policy_.add({.role = role}), role});
  }

  void offer(Saved& each, bool last_call) {
    if (each.original &&
        runtime_.idle(each.handle.tensor, each.original->buffer(), last_call) >= Verdict::release) {
      each.original.reset();
      ++released;
    }
  }

  void offer_due() {
    std::array<TensorId, WatchList::most_due> ids{};
    const auto due = std::span(ids).first(runtime_.due(ids));
    for (Saved& each : saved) {
      if (std::ranges::count(due, each.handle.tensor) > 0) offer(each, false);
    }
  }

  /// Restores on the stream of `rig`, which is checked later, so that nothing waits now.
  void read(Saved& each, Rig& rig) {
    if (each.original) {
      EXPECT_TRUE(each.original->read() == each.values);
      return;
    }
    auto target = std::make_unique<Tensor>(rig, each.values.size());
    runtime_.restore(each.handle.tensor, target->buffer());
    restored_.emplace_back(std::move(target),
                           reference(runtime_.records().at(each.handle.tensor).choice.spec, each.values));
  }

  void forget(std::list<Saved>::iterator each) {
    runtime_.forget(each->handle);
    saved.erase(each);
  }

  void check_restored() const {
    for (const auto& [tensor, expected] : restored_) EXPECT_TRUE(tensor->read() == expected);
  }

  std::list<Saved> saved;
  std::size_t released = 0;

 private:
  Settings settings_;
  Policy policy_{settings_};
  Report report_{{}, settings_};
  Runtime runtime_;
  std::vector<std::pair<std::unique_ptr<Tensor>, Bytes>> restored_;
};

TEST(SimulatedStreams, AThousandInterleavingsGiveNoUseAfterFreeAndNoWrongValue) {
  std::array<std::array<SimulatedRig, 3>, 2> rigs{
      {{SimulatedRig(0, 0), SimulatedRig(0, 1), SimulatedRig(0, 2)},
       {SimulatedRig(1, 0), SimulatedRig(1, 1), SimulatedRig(1, 2)}}};
  const std::array<Device*, 2> devices{&shared_device(0), &shared_device(1)};
  const std::size_t at_rest = simulator::bytes_in_use();
  std::size_t released = 0;
  for (std::uint64_t seed = 0; seed < 1000 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    simulator::restart(seed, {.pace = std::array{0.0, 0.05, 0.2, 0.6}[seed % 4]});
    {
      Tap tap([&](int number) { return devices.at(number); },
              seed % 3 == 0 ? Format::fixed_rate : Format::entropy);
      std::map<const Rig*, std::size_t> device_of;
      for (int action = 0; action < 14; ++action) {
        const std::uint64_t kind = tap.saved.empty() || action < 2 ? 0 : random() % 8;
        if (kind == 0) {
          const std::size_t device = random() % 4 / 3;
          Rig& rig = rigs[device][random() % 3];
          device_of[&rig] = device;
          tap.save(rig, bytes_of(rectified(1000 + random() % 1000, random())),
                   std::array{Role::interval, Role::interval, Role::delicate, Role::linear}[random() % 4]);
        }
        const auto each =
            std::next(tap.saved.begin(), static_cast<std::ptrdiff_t>(random() % tap.saved.size()));
        if (kind < 3) tap.offer_due();
        if (kind == 3 || kind == 4) tap.offer(*each, true);
        if (kind == 4 || kind == 5 || kind == 6) tap.read(*each, rigs[device_of[&each->rig]][random() % 3]);
        if (kind == 6 || kind == 7) tap.forget(each);
      }
      tap.check_restored();
      released += tap.released;
    }
    EXPECT_THAT(simulator::take_breaches(), IsEmpty());
    EXPECT_EQ(simulator::bytes_in_use(), at_rest);
  }
  EXPECT_GT(released, 1000);
  simulator::restart(0);
}

/// The CUDA device without its self-test, which would take most of the time of each trial.
class UntestedDevice final : public StoringDevice {
 public:
  explicit UntestedDevice(const cuda::Options& options) : context_(0, options.image, options.allocator) {}

  bool accepts(const Buffer& /*buffer*/) override { return !context_.has_failed(); }
  [[nodiscard]] bool is_queued() const override { return true; }
  StoreResult store(const Spec& spec, const Buffer& source, const StoreOptions& options) override {
    return cuda::begin_store(context_, spec, source, options, {}, tile_values);
  }

 private:
  cuda::Context context_;
};

TEST(SimulatedFaults, NoTensorIsLostWhicheverCallFails) {
  SimulatedRig rig(0, 0);
  SimulatedRig other(0, 1);
  std::vector<std::string> warnings;
  const Bytes values = bytes_of(rectified(tile_values + 500, 1));
  const std::size_t at_rest = simulator::bytes_in_use();
  std::size_t failing = 0;
  for (bool failed = true; failed && !HasFailure(); ++failing) {
    SCOPED_TRACE(failing);
    simulator::restart(failing, {.pace = 0.1});
    {
      UntestedDevice device(simulated_options(warnings));
      Tap tap([&](int) { return &device; });
      simulator::fail_after(failing);
      // The exact one outgrows its first scratch.
      for (const Role role : {Role::interval, Role::delicate}) {
        tap.save(rig, values, role);
        tap.offer_due();
      }
      for (Tap::Saved& each : tap.saved) tap.offer(each, true);
      for (Tap::Saved& each : tap.saved) {
        SimulatedRig& reader = &each == &tap.saved.front() ? rig : other;
        try {
          tap.read(each, reader);
        } catch (const cuda::DriverError&) {
          tap.read(each, reader);  // The stored copy is still there.
        }
      }
      while (!tap.saved.empty()) tap.forget(tap.saved.begin());
      failed = simulator::disarm();
      tap.check_restored();
      EXPECT_TRUE(failed || tap.released == 2);
    }
    EXPECT_THAT(simulator::take_breaches(), IsEmpty());
    EXPECT_EQ(simulator::bytes_in_use(), at_rest);
  }
  EXPECT_GT(failing, 60);
  simulator::restart(0);
}

TEST(SimulatedFaults, AFailureWhileADeviceStartsLeavesItAloneWithOneWarning) {
  SimulatedRig rig;
  const Tensor tensor(rig, 64);
  std::vector<std::string> warnings;
  simulator::restart(1);
  ASSERT_TRUE(cuda::CudaDevice(0, simulated_options(warnings)).accepts(tensor.buffer()));
  const std::vector<std::string> calls = simulator::calls();
  // Past its first case, the self-test repeats the same calls.
  const auto second_case = std::ranges::find(calls, "cuEventQuery") - calls.begin();
  for (std::ptrdiff_t failing = 0; failing <= second_case; ++failing) {
    const std::string& call = calls[failing];
    // Leaving a scope reports nothing.
    const bool restores_mode = call == "cuThreadExchangeStreamCaptureMode" &&
                               calls[failing - 1] != "cuCtxGetCurrent" &&
                               calls[failing - 1] != "cuCtxPushCurrent_v2";
    if (call == "cuCtxPopCurrent_v2" || restores_mode) continue;
    warnings.clear();
    cuda::CudaDevice device(0, simulated_options(warnings));
    simulator::fail_after(failing);
    EXPECT_FALSE(device.accepts(tensor.buffer())) << call;
    EXPECT_TRUE(simulator::disarm());
    EXPECT_FALSE(device.accepts(tensor.buffer())) << call;
    EXPECT_EQ(warnings.size(), 1) << call;
  }
}

}  // namespace
}  // namespace comet::test
