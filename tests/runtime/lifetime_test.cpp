// A saved tensor's way through the runtime.
#include <gtest/gtest.h>

#include <set>

#include "tests/runtime/program.hpp"
#include "tests/runtime/rig.hpp"

namespace comet::test {
namespace {

constexpr std::size_t count = 6 * tile_values;
constexpr std::size_t size = 4 * count;

class Lifetime : public testing::Test {
 protected:
  Verdict settle(Program& of, Handle handle) { return of.runtime.idle(handle.tensor, tensor.buffer(), true); }
  Verdict settle(Handle handle) { return settle(program, handle); }
  Bytes restored(Handle handle) {
    const Tensor target(*rig, size);
    runtime.restore(handle.tensor, target.buffer());
    return target.read();
  }

  std::unique_ptr<Rig> rig = make_rig();
  Bytes values = bytes_of(rectified(count, 1));
  Tensor tensor{*rig, values};
  Program program{&rig->device()};
  Runtime& runtime = program.runtime;
};

TEST_F(Lifetime, IsStoredRestoredDroppedAndFreed) {
  const Handle handle = program.save(size, Role::convolution);
  EXPECT_EQ(program.due(), std::vector{handle.tensor});
  ASSERT_EQ(settle(handle), Verdict::release);
  EXPECT_TRUE(program.due().empty());
  const Spec spec = program.record(handle).choice.spec;
  EXPECT_EQ(spec.bound, fixed_bound);
  EXPECT_TRUE(restored(handle) == reference(spec, values));
  EXPECT_EQ(runtime.idle(handle.tensor, tensor.buffer(), false), Verdict::wait);
  runtime.note_read(handle, Asker::its_node);
  EXPECT_EQ(runtime.idle(handle.tensor, tensor.buffer(), false), Verdict::release);
  EXPECT_TRUE(restored(handle) == reference(spec, values));
  EXPECT_TRUE(runtime.has_reader(handle));
  runtime.forget(handle);
  runtime.forget(handle);
  EXPECT_FALSE(runtime.has_reader(handle));
  EXPECT_TRUE(runtime.records().empty());
  EXPECT_TRUE(program.due().empty());
}

TEST_F(Lifetime, GetsTheCheapestEncodingThatSuitsEveryReader) {
  const Handle alone = program.save(size, Role::interval);
  EXPECT_EQ(settle(alone), Verdict::release_values);

  const Handle shared = program.save(size, Role::interval);
  const Handle second = program.save(size, Role::convolution, shared.tensor);
  ASSERT_EQ(second.tensor, shared.tensor);
  EXPECT_EQ(settle(shared), Verdict::release);
  EXPECT_TRUE(program.record(shared).choice.spec.keep_positive);
  runtime.forget(shared);
  EXPECT_TRUE(restored(second) == reference(program.record(second).choice.spec, values));
}

TEST_F(Lifetime, WaitsForALabelAndIsExactWithoutOne) {
  const Handle handle = program.save(size, Role::convolution);
  runtime.save(handle.tensor, floats_view(size));
  EXPECT_EQ(runtime.idle(handle.tensor, tensor.buffer(), false), Verdict::wait);
  EXPECT_EQ(runtime.unsettled(), std::vector{handle.tensor});
  ASSERT_EQ(settle(handle), Verdict::release);
  EXPECT_TRUE(restored(handle) == values);
}

TEST_F(Lifetime, ViewsOfTwoTypesAreExact) {
  const Handle handle = program.save(size, Role::convolution);
  const Handle other = runtime.save(handle.tensor, {size, DType::bfloat16, "bfloat16", {}});
  runtime.label(other, {program.policy.add({.role = Role::linear}), Role::linear});
  ASSERT_EQ(settle(handle), Verdict::release);
  EXPECT_TRUE(restored(handle) == values);
}

TEST_F(Lifetime, IsKeptWithAReasonWhereStoringDoesNotPay) {
  const auto reason = [&](Device* device, Role role, void (*change)(Settings&)) {
    Settings settings = fixed_settings();
    change(settings);
    Program other(device, settings);
    const Handle handle = other.save(size, role);
    EXPECT_EQ(settle(other, handle), Verdict::keep);
    EXPECT_TRUE(other.runtime.unsettled().empty());
    return other.record(handle).reason();
  };
  Device* device = &rig->device();
  EXPECT_EQ(reason(device, Role::linear, [](Settings& s) { s.min_tensor_size = size + 1; }), Reason::small);
  EXPECT_EQ(reason(device, Role::linear, [](Settings& s) { s.min_ratio = 100; }), Reason::low_ratio);
  EXPECT_EQ(reason(device, Role::delicate, [](Settings& s) { s.min_ratio = 3; }), Reason::must_be_exact);
  EXPECT_EQ(reason(device, Role::linear, [](Settings& s) { s.method = Method::observe; }), Reason::observing);
  EXPECT_EQ(reason(device, Role::linear,
                   [](Settings& s) {
                     s.rules = {{{}, {Treatment::Kind::uncompressed}}};
                   }),
            Reason::rule);
  EXPECT_EQ(reason(nullptr, Role::linear, [](Settings&) {}), Reason::unsupported);
  EXPECT_TRUE(tensor.read() == values);
}

TEST_F(Lifetime, AFaultLeavesTheOriginalAndWarnsOnce) {
  Settings settings = fixed_settings();
  settings.fixed.bound = -1;  // The codec refuses it.
  Program broken(&rig->device(), settings);
  for (int attempt = 0; attempt < 3; ++attempt) {
    const Handle handle = broken.save(size, Role::linear);
    EXPECT_EQ(settle(broken, handle), Verdict::keep);
    EXPECT_EQ(broken.record(handle).reason(), Reason::fault);
    EXPECT_THROW(broken.runtime.restore(handle.tensor, tensor.buffer()), std::logic_error);
  }
  broken.report.close({});
  EXPECT_EQ(broken.reported("stays uncompressed"), 1);
  EXPECT_TRUE(tensor.read() == values);
}

TEST_F(Lifetime, ARestoredCopyThatMayBeWrittenToBecomesTheOnlyOne) {
  const Handle handle = program.save(size, Role::linear);
  settle(handle);
  restored(handle);
  runtime.keep_restored(handle.tensor);
  EXPECT_EQ(settle(handle), Verdict::keep);
  EXPECT_EQ(program.record(handle).held(), size);
}

TEST_F(Lifetime, AReadKeepsTheRestoredCopyUnlessItsNodeIsKnownNotToWrite) {
  const auto is_kept_after_read = [&](const std::optional<Reader>& label, Asker asker) {
    const Handle handle = runtime.save(0, floats_view(size));
    if (label) runtime.label(handle, *label);
    EXPECT_EQ(settle(handle), Verdict::release);
    restored(handle);
    runtime.note_read(handle, asker);
    return settle(handle) == Verdict::keep;
  };
  EXPECT_FALSE(is_kept_after_read(Reader{.role = Role::opaque}, Asker::its_node));
  EXPECT_TRUE(is_kept_after_read(Reader{.role = Role::opaque}, Asker::script));
  EXPECT_TRUE(is_kept_after_read(Reader{.role = Role::linear, .may_write = true}, Asker::its_node));
  EXPECT_TRUE(is_kept_after_read(std::nullopt, Asker::its_node));
}

TEST_F(Lifetime, IsDueAndWantedOnlyWhenAnOfferCanChangeIt) {
  const Handle handle = runtime.save(0, floats_view(size));
  const auto is_wanted = [&] {
    const bool wanted = runtime.wants_offer(handle.tensor, false);
    EXPECT_EQ(program.due(), wanted ? std::vector{handle.tensor} : std::vector<TensorId>{});
    return wanted;
  };
  EXPECT_FALSE(is_wanted());
  EXPECT_TRUE(runtime.wants_offer(handle.tensor, true));
  EXPECT_EQ(runtime.label_of(handle), nullptr);
  runtime.label(handle, {.role = Role::linear});
  EXPECT_EQ(runtime.label_of(handle)->role, Role::linear);
  EXPECT_TRUE(is_wanted());

  settle(handle);
  EXPECT_TRUE(runtime.is_released(handle.tensor));
  restored(handle);
  EXPECT_FALSE(runtime.is_released(handle.tensor));
  EXPECT_FALSE(is_wanted());
  runtime.note_read(handle, Asker::its_node);
  EXPECT_TRUE(is_wanted());

  runtime.keep_restored(handle.tensor);
  EXPECT_FALSE(is_wanted());
  EXPECT_FALSE(runtime.wants_offer(handle.tensor, true));
  runtime.forget(handle);
  EXPECT_FALSE(runtime.wants_offer(handle.tensor, true));
}

TEST_F(Lifetime, TheLedgerCountsWhatOnlyBackwardHolds) {
  const Handle stored = program.save(size, Role::linear);
  const Handle kept = program.save(512, Role::linear);
  const Handle in_use = program.save(size, Role::linear);
  const Tensor small(*rig, std::span(values).first(512));
  settle(stored);
  runtime.idle(kept.tensor, small.buffer(), true);
  runtime.begin_backward();
  const StepEvent& step = runtime.ledger().last_step();
  EXPECT_EQ(step.saved_bytes, size + 512);
  EXPECT_EQ(step.stored_bytes, program.record(stored).stored()->footprint() + 512);
  EXPECT_EQ(step.uncompressed[static_cast<std::size_t>(Reason::small)], 512);
  EXPECT_EQ(runtime.ledger().totals().tensors_stored, 1);

  restored(stored);
  for (const Handle handle : {stored, kept, in_use}) runtime.forget(handle);
  runtime.end_backward();
  runtime.begin_backward();
  EXPECT_EQ(step.step, 2);
  EXPECT_EQ(step.saved_bytes + step.stored_bytes, 0);
}

TEST_F(Lifetime, AMissedBudgetIsReportedOnceBoundsHaveSettled) {
  const auto step_of_warning = [&](double noise) {
    Program other(&rig->device(), {.memory_budget = {.bytes = 1}, .min_tensor_size = 1024});
    const PlaceId place = other.policy.add({.role = Role::linear});
    other.policy.strategy().learn({.places = {{place, {.bound = 0.2, .highest_bound = 1, .values = 1}}},
                                   .parameters = {{.split_variance = 1, .noise = {{place, noise}}}}});
    const Handle handle = other.runtime.save(0, floats_view(size));
    other.runtime.label(handle, {place, Role::linear});
    do {
      if (other.runtime.is_released(handle.tensor)) other.runtime.restore(handle.tensor, tensor.buffer());
      settle(other, handle);
    } while (other.runtime.victim() != 0);
    int step = 0;
    for (; step < 100 && other.reported("do not fit") == 0; ++step) other.runtime.begin_backward();
    return step;
  };
  EXPECT_EQ(step_of_warning(0.02), 10);
  EXPECT_EQ(step_of_warning(0.5), 50);  // It swamps the gradient, and is never measured again.
}

TEST_F(Lifetime, EachOfThousandsOfRecordsIsFoundUntilItIsForgotten) {
  std::vector<Handle> handles(3000);
  for (Handle& handle : handles) handle = runtime.save(0, floats_view(size));
  for (std::size_t index = 0; index < handles.size(); index += 3) runtime.forget(handles[index]);
  for (std::size_t index = 0; index < handles.size(); ++index) {
    ASSERT_EQ(runtime.has_reader(handles[index]), index % 3 != 0) << index;
  }
}

TEST_F(Lifetime, EveryWatchedTensorComesUpInTurnAndTheNewestAlways) {
  TensorId newest = 0;
  for (int i = 0; i < 50; ++i) newest = program.save(size, Role::linear).tensor;
  std::set<TensorId> seen;
  for (int round = 0; round < 10; ++round) {
    const auto due = program.due();
    EXPECT_EQ(due.back(), newest);
    seen.insert(due.begin(), due.end());
  }
  EXPECT_EQ(seen.size(), 50);
}

}  // namespace
}  // namespace comet::test
