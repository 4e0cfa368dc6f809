// Stores that end later, on a device whose queue the test controls.
#include <gtest/gtest.h>

#include <stdexcept>

#include "tests/runtime/program.hpp"

namespace comet::test {
namespace {

constexpr std::size_t size = InFlight::least_cap / 4;

/// It touches no memory.
struct SlowDevice final : Device {
  struct Copy final : Stored {
    [[nodiscard]] std::size_t footprint() const override { return size / 8; }
    void restore(const Buffer& /*target*/) const override {}
  };

  struct Done final : Fence {
    explicit Done(SlowDevice& owner) : device(owner) {}
    bool has_passed() override { return was_awaited || device.caught_up; }
    void wait() noexcept override {
      device.waits += has_passed() ? 0 : 1;
      was_awaited = true;
    }
    SlowDevice& device;
    bool was_awaited = false;
  };

  struct Job final : Pending {
    explicit Job(SlowDevice& owner) : done(std::make_shared<Done>(owner)), device(owner) { ++device.jobs; }
    ~Job() override { --device.jobs; }
    bool is_ready() noexcept override { return done->has_passed(); }
    [[nodiscard]] std::shared_ptr<Fence> fence() const override { return done; }
    [[nodiscard]] std::size_t scratch_size() const override { return device.scratch_size; }
    StoreResult finish() override {
      done->wait();
      if (device.failing) throw std::runtime_error("the device failed");
      return {std::make_unique<Copy>()};
    }
    std::shared_ptr<Done> done;
    SlowDevice& device;
  };

  [[nodiscard]] bool is_queued() const override { return true; }
  StoreResult store(const Spec& spec, const Buffer& /*source*/, const StoreOptions& options) override {
    encoding = spec.encoding;
    expected = options.expected;
    return {.pending = std::make_unique<Job>(*this)};
  }
  std::size_t estimate(const Spec&, const Buffer&) override { throw std::logic_error("it would wait"); }
  void perturb(const Spec&, const Buffer&, const Buffer&) override {}
  Statistics measure(DType, const Buffer&) override { return {}; }
  std::vector<Statistics> measure_channels(DType, const Buffer&, std::size_t, std::uint64_t) override {
    return {};
  }

  bool caught_up = false, failing = false;
  int jobs = 0, waits = 0;
  std::size_t scratch_size = 0;
  Encoding encoding{};
  std::optional<std::size_t> expected;
};

class Queued : public testing::Test {
 protected:
  Verdict offer(TensorId tensor, bool last_call = false) {
    return program.runtime.idle(tensor, buffer, last_call);
  }
  Handle begin(Role role = Role::linear) {
    const Handle handle = program.save(buffer.size, role);
    EXPECT_EQ(offer(handle.tensor), Verdict::wait);
    return handle;
  }

  SlowDevice device;
  Program program{&device};
  Buffer buffer{.size = size, .device = 0};
};

TEST_F(Queued, TheOriginalIsReleasedOnlyOnceTheDeviceIsDone) {
  const TensorId tensor = begin(Role::delicate).tensor;
  EXPECT_TRUE(program.due().empty());
  EXPECT_EQ(offer(tensor), Verdict::wait);
  device.caught_up = true;
  EXPECT_EQ(program.due(), std::vector{tensor});
  EXPECT_EQ(offer(tensor), Verdict::release);
  EXPECT_EQ(device.waits, 0);
}

TEST_F(Queued, TheLastCallWaits) {
  const TensorId tensor = begin().tensor;
  EXPECT_EQ(program.runtime.unsettled(), std::vector{tensor});
  EXPECT_EQ(offer(tensor, true), Verdict::release);
  EXPECT_EQ(device.waits, 1);
}

TEST_F(Queued, TheHostWaitsForTheOldestPastTheCap) {
  for (const auto& [bytes, most] :
       {std::pair{size, 4}, {8 * size, 1}, {std::size_t{4096}, int{InFlight::most_stores}}}) {
    buffer.size = bytes;
    device.waits = 0;
    std::vector<TensorId> tensors;
    for (int i = 0; i < 100; ++i) {
      tensors.push_back(program.save(bytes, Role::linear).tensor);
      for (const TensorId tensor : program.due()) offer(tensor);
      ASSERT_LE(device.jobs, most + 1);
    }
    EXPECT_GE(device.jobs, most);
    EXPECT_EQ(device.waits, 100 - device.jobs);
    EXPECT_EQ(program.runtime.unsettled(), std::vector(tensors.end() - device.jobs, tensors.end()));
    for (const TensorId tensor : program.runtime.unsettled()) offer(tensor, true);
  }
}

TEST_F(Queued, ScratchCountsTowardsTheCap) {
  device.scratch_size = size;
  for (int i = 0; i < 10; ++i) {
    begin();
    for (const TensorId tensor : program.due()) offer(tensor);
    EXPECT_LE(device.jobs * (size + device.scratch_size), InFlight::least_cap);
  }
  EXPECT_EQ(device.jobs, 2);
}

TEST_F(Queued, AnOfferLeavesTheWaitingToItsCaller) {
  const TensorId tensor = program.save(size, Role::linear).tensor;
  EXPECT_EQ(program.runtime.offer(tensor, buffer, true), Verdict::blocked);
  EXPECT_EQ(device.waits, 0);
  program.runtime.take_obstacle()->wait();
  EXPECT_EQ(program.runtime.offer(tensor, buffer, true), Verdict::release);
  EXPECT_EQ(device.waits, 1);
}

TEST_F(Queued, ANewReaderOrANewAddressStartsTheStoreAgain) {
  const TensorId tensor = begin(Role::interval).tensor;
  EXPECT_EQ(device.encoding, Encoding::mask);
  program.save(size, Role::delicate, tensor);
  EXPECT_EQ(program.due(), std::vector{tensor});
  device.caught_up = true;
  EXPECT_EQ(offer(tensor), Verdict::wait);
  EXPECT_EQ(device.encoding, Encoding::exact);
  std::byte elsewhere{};
  buffer.data = &elsewhere;
  EXPECT_EQ(offer(tensor), Verdict::wait);
  EXPECT_EQ(offer(tensor), Verdict::release);
}

TEST_F(Queued, AStoreIsGivenUpWithItsTensorOrWhenItIsNoLongerOffered) {
  program.runtime.forget(begin());
  EXPECT_EQ(device.jobs, 0);
  const TensorId tensor = begin().tensor;
  device.caught_up = true;
  for (int round = 0; round < 20; ++round) EXPECT_EQ(program.due(), std::vector{tensor});
  EXPECT_EQ(device.jobs, 0);
  EXPECT_EQ(device.waits, 0);
}

TEST_F(Queued, ALateFailureKeepsTheOriginal) {
  const Handle handle = begin();
  device.failing = true;
  EXPECT_EQ(offer(handle.tensor, true), Verdict::keep);
  EXPECT_EQ(program.record(handle).reason(), Reason::fault);
}

TEST_F(Queued, APlaceIsExpectedToShrinkAsItDidLastTime) {
  const Handle first = begin();
  EXPECT_FALSE(device.expected);
  offer(first.tensor, true);
  const Handle second = program.runtime.save(0, floats_view(size));
  program.runtime.label(second, {program.record(first).choice.place, Role::linear});
  offer(second.tensor);
  EXPECT_EQ(device.expected, size / 8);
}

}  // namespace
}  // namespace comet::test
