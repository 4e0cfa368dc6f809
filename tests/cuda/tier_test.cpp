// Moving off the simulated GPU, whose streams run late and interleave at random.
#include <gtest/gtest.h>

#include <numeric>

#include "interposer/torch/memory/last_resort.hpp"
#include "tests/cuda/simulated_rig.hpp"
#include "tests/cuda/torch_allocator.hpp"
#include "tests/runtime/moving_job.hpp"

namespace comet::test {
namespace {

std::vector<std::size_t> newest_first(std::size_t count) {
  std::vector<std::size_t> order(count);
  std::iota(order.rbegin(), order.rend(), 0);
  return order;
}

TEST(PinnedTier, LosesNothingHoweverTheStreamsInterleave) {
  for (std::uint64_t seed = 0; seed < 6; ++seed) {
    SimulatedRig rig;
    MovingJob job(rig, rig.device(), moving_settings(""));
    simulator::restart(seed, {.pace = 0.15 * static_cast<double>(seed)});
    job.forward(8);
    job.backward({7, 6, 3});  // The others are freed while they are away, or on their way.
    job.forward(6);
    job.backward(newest_first(6));
    EXPECT_EQ(job.program.reported("warning"), 0);
  }
}

TEST(PinnedTier, SpillsToTheFileOnceTheHostIsFullOrElseWarns) {
  std::vector<std::string> warnings;
  cuda::Options options = simulated_options(warnings);
  options.may_pin = [](std::size_t /*bytes*/) { return false; };
  simulator::restart(1);
  SimulatedRig rig;
  cuda::CudaDevice device(0, options);
  const ScratchDirectory offload_dir;
  for (const bool has_file : {true, false}) {
    MovingJob job(rig, device, moving_settings(has_file ? offload_dir.path() : ""));
    job.forward(6);
    EXPECT_EQ(job.runtime.ledger().moved() > 0, has_file);
    job.backward(newest_first(6));
    EXPECT_EQ(job.program.reported("the host's memory is full"), has_file ? 0 : 1);
  }
}

TEST(Timings, ComeOnceTheStreamHasPassedAndNeverWait) {
  SimulatedRig rig;
  Device& device = rig.device();
  const Tensor source(rig, 64);
  const Tensor target(rig, 64);
  simulator::restart(1, {.pace = 0});
  const auto timing = device.start_timing(source.buffer().stream);
  device.copy(source.buffer(), target.buffer());
  timing->stop();
  EXPECT_FALSE(timing->seconds());
  EXPECT_EQ(comet_waits(), 0);
  static_cast<void>(target.read());
  EXPECT_GT(timing->seconds().value_or(0), 0);
}

/// Returns how many of `tensors` a forward pass could allocate. Then backward checks those.
std::size_t run_until_full(Core& core, SimulatedRig& rig, std::size_t tensors) {
  constexpr std::size_t size = MovingJob::size;
  const auto allocate = [] {
    return Buffer{allocate_as_torch(size, stream_of(0, 0)), size, 0, stream_of(0, 0)};
  };
  const auto values_of = [](Handle handle) {
    return bytes_of(rectified(MovingJob::count, handle.tensor, 1.5F));
  };
  const PlaceId place = Core::Locked(core).policy().add({.role = Role::convolution});
  std::vector<Handle> saved;
  while (saved.size() < tensors) {
    const Buffer buffer = allocate();
    if (buffer.data == nullptr) break;
    const Core::Locked locked(core);
    const Handle handle = saved.emplace_back(locked.runtime().save(0, floats_view(size)));
    rig.write(buffer, values_of(handle));
    locked.runtime().label(handle, {place, Role::convolution});
    const bool is_stored = locked.runtime().idle(handle.tensor, buffer, true) == Verdict::release;
    rig.release(buffer);
    if (is_stored) continue;
    locked.runtime().forget(handle);
    saved.pop_back();
    break;
  }
  for (const Handle handle : saved) {
    const Buffer buffer = saved.size() == tensors ? allocate() : Buffer{};
    const Core::Locked locked(core);
    if (buffer.data != nullptr) {
      locked.runtime().restore(handle.tensor, buffer);
      const Spec spec = locked.runtime().records().at(handle.tensor).choice.spec;
      EXPECT_TRUE(rig.read(buffer) == reference(spec, values_of(handle)));
      rig.release(buffer);
    }
    locked.runtime().forget(handle);
  }
  return saved.size();
}

TEST(LastResort, LetsAJobCompleteWhoseStoredTensorsAloneWouldFillTheDevice) {
  constexpr std::size_t tensors = 24;
  SimulatedRig rig;
  Settings settings = fixed_settings(Format::fixed_rate);
  // The redirection is for life, and so is its core.
  static Core& moving = *new Core(settings, {});
  ASSERT_TRUE(give_back_when_full(moving));
  settings.offload = Offload::none;
  Core staying(settings, {});
  for (Core* core : {&staying, &moving}) {
    Core::Locked(*core).set_accelerators([device = &rig.device()](int /*number*/) { return device; });
    simulator::restart(2, {.capacity = simulator::bytes_in_use() + 2 * MovingJob::size});
    EXPECT_EQ(run_until_full(*core, rig, tensors) == tensors, core == &moving);
  }
  simulator::restart(1);
}

}  // namespace
}  // namespace comet::test
