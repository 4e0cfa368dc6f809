// What the CUDA device promises beyond tests/runtime: when it steps aside, and what it costs.
#include <algorithm>

#include "tests/cuda/simulated_rig.hpp"
#include "tests/runtime/program.hpp"

namespace comet::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr Spec exact{.type = DType::float32};
constexpr Spec bounded{.encoding = Encoding::bounded, .type = DType::float32, .bound = 0.25F};

std::ptrdiff_t calls_of(const char* name) { return std::ranges::count(simulator::calls(), name); }

class SimulatedDevice : public testing::Test {
 protected:
  ~SimulatedDevice() override { simulator::restart(0); }

  void expect_refusal(const cuda::Options& options, const char* reason) {
    warnings.clear();
    cuda::CudaDevice device(0, options);
    Program program(&device);
    for (int attempt = 0; attempt < 2; ++attempt) {
      const Handle handle = program.save(values.size(), Role::linear);
      EXPECT_EQ(program.runtime.idle(handle.tensor, tensor.buffer(), true), Verdict::keep);
      EXPECT_EQ(program.record(handle).reason(), Reason::unsupported);
    }
    EXPECT_THAT(warnings, ElementsAre(HasSubstr(reason)));
    EXPECT_TRUE(tensor.read() == values);
  }

  std::unique_ptr<Rig> rig = make_rig();
  Device& shared = rig->device();
  Bytes values = bytes_of(rectified(2 * tile_values, 1));
  Tensor tensor{*rig, values};
  std::vector<std::string> warnings;
};

TEST_F(SimulatedDevice, WarnsOnceAndStepsAsideWhereItCannotWork) {
  cuda::Options options = simulated_options(warnings);
  simulator::restart(1, {.driver_version = 12040});
  expect_refusal(options, "the driver is for CUDA 12.4, and libcomet was built with 13.0");
  simulator::restart(1, {.loads_modules = false});
  expect_refusal(options, "CUDA_ERROR_NO_BINARY_FOR_GPU");
  options.image = {};
  expect_refusal(options, "built without the CUDA Toolkit");
}

TEST_F(SimulatedDevice, TheSelfTestNoticesAKernelThatDoesNothing) {
  for (const auto& [kernel, reason] : {std::pair{"comet_encode_exact8", "without giving a size"},
                                       {"comet_compact", "stored bytes differ"},
                                       {"comet_decode_exact64", "decoded values differ"},
                                       {"comet_measure", "statistics differ"},
                                       {"comet_add_parts", "statistics differ"}}) {
    simulator::restart(1, {.idle_kernel = kernel});
    expect_refusal(simulated_options(warnings), reason);
  }
}

TEST_F(SimulatedDevice, RefusesMemoryAndStreamsOfAnotherDevice) {
  SimulatedRig other(1);
  const Tensor far(other, 64);
  for (const Buffer& buffer : {Buffer{tensor.buffer().data, 64, 1, far.buffer().stream},
                               Buffer{far.buffer().data, 64, 1, tensor.buffer().stream},
                               Buffer{values.data(), 64, 1, far.buffer().stream}}) {
    warnings.clear();
    EXPECT_FALSE(cuda::CudaDevice(1, simulated_options(warnings)).accepts(buffer));
    EXPECT_THAT(warnings, ElementsAre(HasSubstr("primary context")));
  }
}

TEST_F(SimulatedDevice, QueuesAStoreAndARestoreWithoutWaitingOrAskingTheDriverForMemory) {
  simulator::restart(1, {.pace = 0});
  StoreResult result = shared.store(bounded, tensor.buffer(), {});
  EXPECT_FALSE(result.pending->is_ready());
  EXPECT_EQ(calls_of("cuEventSynchronize"), 0);
  EXPECT_THAT(simulator::take_breaches(), IsEmpty());
  EXPECT_TRUE(result.pending->is_ready());
  result = result.pending->finish();
  result.stored->restore(tensor.buffer());
  EXPECT_EQ(calls_of("cuLaunchKernel"), 3);
  for (const char* call : {"cuStreamSynchronize", "cuMemcpyDtoHAsync_v2", "cuMemHostAlloc"})
    EXPECT_EQ(calls_of(call), 0);
}

TEST_F(SimulatedDevice, FiguresForLaterNeverWaitAndUseTheirPinnedMemoryAgain) {
  const auto ask = [&] {
    std::vector<Later<float>> copies(100);
    for (auto& copy : copies) copy = shared.copy_later(tensor.buffer());
    const Later<Statistics> sums = shared.measure_later(DType::float32, tensor.buffer(), 1, UINT64_MAX);
    const Fences fences = shared.take_fences();
    EXPECT_FALSE(fences.at(0)->has_passed());
    EXPECT_EQ(comet_waits(), 0);
    fences.at(0)->wait();
  };
  for (int round = 0; round < 3; ++round) {
    simulator::restart(1, {.pace = 0});
    ask();
    EXPECT_TRUE(round == 0 || calls_of("cuMemHostAlloc") == 0);
  }
}

TEST_F(SimulatedDevice, ScratchFollowsWhatIsExpected) {
  const std::size_t before = simulator::bytes_in_use();
  const std::size_t footprint = finished(shared.store(bounded, tensor.buffer(), {})).stored->footprint();
  simulator::restart(1);
  const auto result = finished(shared.store(bounded, tensor.buffer(), {.expected = footprint}));
  EXPECT_LE(simulator::bytes_in_use() - before, footprint);
  EXPECT_LT(simulator::peak_bytes() - before, 3 * footprint);

  simulator::restart(1);
  const std::size_t with_one = simulator::bytes_in_use();
  EXPECT_FALSE(
      finished(shared.store(exact, tensor.buffer(), {.limit = 1000, .expected = values.size()})).stored);
  EXPECT_LT(simulator::peak_bytes() - with_one, 1000);
}

TEST_F(SimulatedDevice, AFullDeviceCostsOnlyThatTensor) {
  Program program(&shared);
  simulator::restart(1, {.capacity = simulator::bytes_in_use() + 100});
  EXPECT_EQ(program.runtime.idle(program.save(values.size(), Role::linear).tensor, tensor.buffer(), true),
            Verdict::keep);
  simulator::restart(1);
  EXPECT_EQ(program.runtime.idle(program.save(values.size(), Role::linear).tensor, tensor.buffer(), true),
            Verdict::release);
}

TEST_F(SimulatedDevice, ASelfTestWithNoRoomIsTriedAgain) {
  cuda::CudaDevice device(0, simulated_options(warnings));
  simulator::restart(1, {.capacity = simulator::bytes_in_use() + 100});
  EXPECT_FALSE(device.accepts(tensor.buffer()));
  simulator::restart(1);
  EXPECT_TRUE(device.accepts(tensor.buffer()));
  EXPECT_GT(calls_of("cuLaunchKernel"), 0);
}

TEST_F(SimulatedDevice, QueuesNothingOnAStreamUnderCaptureAndBreaksNoOtherCapture) {
  const auto stored = finished(shared.store(bounded, tensor.buffer(), {})).stored;
  const auto pending = shared.store(bounded, tensor.buffer(), {}).pending;
  simulator::set_capturing(stream_of(0, 0), true);
  Program program(&shared);
  const Handle handle = program.save(values.size(), Role::linear);
  EXPECT_EQ(program.runtime.idle(handle.tensor, tensor.buffer(), true), Verdict::keep);
  EXPECT_EQ(program.record(handle).reason(), Reason::unsupported);
  pending->is_ready();
  EXPECT_THROW(pending->finish(), std::runtime_error);
  EXPECT_THROW(stored->restore(tensor.buffer()), std::runtime_error);
  simulator::set_capturing(stream_of(0, 0), false);

  simulator::set_capturing(stream_of(0, 1), true);
  EXPECT_TRUE(finished(shared.store(bounded, tensor.buffer(), {})).stored);
  simulator::set_capturing(stream_of(0, 1), false);
}

TEST_F(SimulatedDevice, NoticesATensorThatKeepsChanging) {
  StoreResult result = shared.store(exact, tensor.buffer(), {.expected = 0});
  rig->write(tensor.buffer(), bytes_of(normal(2 * tile_values, 2)));
  EXPECT_THROW(finished(std::move(result)), std::runtime_error);
}

TEST_F(SimulatedDevice, VerifyingNoticesWrongValues) {
  simulator::restart(1, {.idle_kernel = "comet_decode_lossy_f32"});
  EXPECT_THROW(finished(shared.store(bounded, tensor.buffer(), {.verify = true})), std::runtime_error);
}

TEST_F(SimulatedDevice, DamageThatADecoderMeetsStopsEveryLaterRestore) {
  cuda::CudaDevice device(0, simulated_options(warnings));
  ASSERT_TRUE(device.accepts(tensor.buffer()));
  simulator::restart(1, {.idle_kernel = "comet_compact"});
  const auto stored = finished(device.store(bounded, tensor.buffer(), {})).stored;
  stored->restore(tensor.buffer());
  EXPECT_THAT(simulator::take_breaches(), IsEmpty());
  EXPECT_THROW(stored->restore(tensor.buffer()), std::runtime_error);
  EXPECT_FALSE(device.accepts(tensor.buffer()));
}

}  // namespace
}  // namespace comet::test
