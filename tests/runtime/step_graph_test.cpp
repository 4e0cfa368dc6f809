// A step's labels, checkpointed regions and call sites, driven as a tap drives them.
#include "runtime/graph/step_graph.hpp"

#include <gtest/gtest.h>

#include <array>
#include <set>

#include "runtime/graph/checkpoints.hpp"
#include "tests/policy/graph_builder.hpp"

namespace comet::test {
namespace {

class Step : public testing::Test {
 protected:
  static constexpr std::array<std::int64_t, 2> shape{256, 128};
  static constexpr std::array<std::int64_t, 2> strides{128, 1};

  CallSite& new_site() { return sites.add("block", "train.py:1"); }

  Save save_at(CallSite& site) {
    return {Core::Locked(core).runtime().save(0, {1 << 17, DType::float32, "float32", shape}), &site};
  }

  Input add(std::string_view op, std::vector<Input> inputs) {
    step.add_node(next, node_of(op, std::move(inputs)));
    return {Input::Kind::node, next++};
  }

  /// Adds a node that saves one tensor.
  std::pair<Input, Save> add_saving(CallSite& site, std::string_view op, std::string_view field,
                                    Input input) {
    const Save save = save_at(site);
    const Input node = add(op, {input});
    bool was_measured = false;
    step.label(node.node, {op, std::array{SavedField{field, shape, strides}}, std::array{save}},
               [&](auto wanted) {
                 was_measured = true;
                 return std::vector<double>(wanted.size(), 0.5);
               });
    measurements += was_measured ? 1 : 0;
    step.settle(next);
    return {node, save};
  }

  /// The same, as the last node of a forward pass.
  Save settled(CallSite& site, std::string_view op, std::string_view field) {
    const Save save = add_saving(site, op, field, leaf).second;
    step.settle(std::nullopt);
    return save;
  }

  Save checkpoint_input(CallSite& site, Saver saver) {
    const Save save = save_at(site);
    checkpoints.note_save(saver, next);
    checkpoints.add_input(save, saver, true, next, next);
    return save;
  }

  std::optional<Reader> label_of(const Save& save) {
    const Core::Locked locked(core);
    const Reader* label = locked.runtime().label_of(save.handle);
    return label == nullptr ? std::nullopt : std::optional(*label);
  }
  std::optional<Role> role_of(const Save& save) {
    const auto label = label_of(save);
    return label ? std::optional(label->role) : std::nullopt;
  }

  void run_steps(int count) {
    const Core::Locked locked(core);
    for (int each = 0; each < count; ++each) locked.runtime().ledger().begin_backward();
  }

  Core core{Settings{.host_pool_size = 0}, {}};
  CallSites sites{core};
  StepGraph step{sites};
  Checkpoints checkpoints{sites, step.graph()};
  NodeNumber next = 0;
  int measurements = 0;
};

TEST_F(Step, APlaceIsLookedAtOnceAndKeepsItsNumber) {
  CallSite& site = new_site();
  std::set<PlaceId> places;
  for (int each = 0; each < 5; ++each) {
    const Reader label = label_of(settled(site, "Gelu", "self")).value_or(Reader{});
    EXPECT_EQ(label.role, Role::smooth);
    places.insert(label.place);
  }
  EXPECT_EQ(places.size(), 1);
  EXPECT_EQ(measurements, 1);
}

TEST_F(Step, ItAsksForEachRecentNodeOfItsOwnThreadOnce) {
  add("Relu", {leaf});
  EXPECT_FALSE(step.lacks(0, 2));
  EXPECT_TRUE(step.lacks(1, 2));
  EXPECT_FALSE(step.lacks(2, 2));
  EXPECT_FALSE(step.lacks(1, 2 + StepGraph::capacity));
}

TEST_F(Step, SavesWaitForTheirOwnNodeInAnyOrder) {
  CallSite& site = new_site();
  for (const NodeNumber node : {7U, 5U, 7U, 6U}) step.expect_label(node, save_at(site));
  EXPECT_EQ(step.take_expected(5).size(), 1);
  EXPECT_EQ(step.take_expected(7).size(), 2);
  EXPECT_EQ(step.take_expected(7).size(), 0);
}

TEST_F(Step, ANewPlaceWaitsToSeeWhetherAPoleFollows) {
  const auto [sigmoid, before_log] = add_saving(new_site(), "Sigmoid", "result", leaf);
  const Save alone = add_saving(new_site(), "Sigmoid", "result", leaf).second;
  EXPECT_EQ(role_of(before_log), std::nullopt);
  add("Log", {add("Add", {sigmoid, constant})});
  step.settle(std::nullopt);
  EXPECT_EQ(role_of(before_log), Role::delicate);
  EXPECT_EQ(role_of(alone), Role::smooth);
  EXPECT_EQ(role_of(add_saving(*before_log.site, "Sigmoid", "result", leaf).second), Role::delicate);
}

TEST_F(Step, ANewPlaceWaitsForNoMoreThanAFewLayers) {
  auto [hidden, save] = add_saving(new_site(), "Gelu", "self", leaf);
  for (int layer = 0; layer < 3; ++layer) {
    EXPECT_EQ(role_of(save), std::nullopt);
    hidden = add("Mm", {hidden, parameter});
    step.settle(next);
  }
  EXPECT_EQ(role_of(save), Role::smooth);
}

TEST_F(Step, WhatLeadsToANodeThatHasNotTurnedUpIsExactUntilMeasured) {
  auto [hidden, save] = add_saving(new_site(), "Sigmoid", "result", leaf);
  const Input shifted = add("Add", {hidden, constant});
  step.expect_label(next++, save_at(new_site()), shifted);
  for (int layer = 0; layer < 3; ++layer) hidden = add("Mm", {hidden, parameter});
  step.settle(next);
  EXPECT_TRUE(label_of(save).value_or(Reader{}).needs_sample);
}

TEST_F(Step, APoleThatAppearsInALaterStepIsHeededAtOnce) {
  CallSite& site = new_site();
  add_saving(site, "Sigmoid", "result", leaf);
  step.settle(std::nullopt);
  const auto [sigmoid, save] = add_saving(site, "Sigmoid", "result", leaf);
  EXPECT_EQ(role_of(save), Role::smooth);
  add("Log", {sigmoid});
  step.settle(next);
  EXPECT_EQ(role_of(save), Role::delicate);
}

TEST_F(Step, ATensorThatIsFreedBeforeItsLabelGetsNone) {
  const Save save = add_saving(new_site(), "Sigmoid", "result", leaf).second;
  core.forget(save.handle);
  step.settle(std::nullopt);
  EXPECT_EQ(sites.place_count(), 0);
}

TEST_F(Step, WhatShapesALossMadeOfDerivativesIsExact) {
  CallSite& site = new_site();
  site.feeds_loss = true;
  EXPECT_EQ(role_of(settled(site, "Gelu", "self")), Role::delicate);
  EXPECT_EQ(role_of(settled(site, "Mm", "self")), Role::linear);
}

TEST_F(Step, ACustomFunctionsTensorsAreOpaqueAndMayBeWritten) {
  const Save save = save_at(new_site());
  step.label_custom(0, "Swish", std::array{save});
  const Reader label = label_of(save).value_or(Reader{});
  EXPECT_EQ(Core::Locked(core).policy().place(label.place).op, "Swish");
  EXPECT_EQ(label.role, Role::opaque);
  EXPECT_TRUE(label.may_write);
}

TEST_F(Step, EachRegionEndsWhereTheNextBegins) {
  const Save smooth = checkpoint_input(new_site(), Saver::checkpoint);
  const Input first = add("Gelu", {add("Mm", {leaf, parameter})});
  const Save kinked = checkpoint_input(new_site(), Saver::checkpoint);
  EXPECT_EQ(role_of(kinked), std::nullopt);
  add("Relu", {add("Gelu", {first})});
  checkpoints.note_save(Saver::node, next);
  EXPECT_EQ(role_of(smooth), Role::checkpoint);
  EXPECT_EQ(role_of(kinked), Role::checkpoint_kinked);
}

TEST_F(Step, ARegionWithANodeThatNeverTurnsUpKeepsItsInputExact) {
  const Save input = checkpoint_input(new_site(), Saver::checkpoint);
  ++next;
  add("Gelu", {leaf});
  checkpoints.note_save(Saver::node, next);
  EXPECT_EQ(role_of(input), std::nullopt);
  checkpoints.begin_backward(next, std::nullopt);
  EXPECT_EQ(role_of(input), Role::delicate);
}

TEST_F(Step, TheCopyThatAnInPlaceOperatorSavesIsNotMissed) {
  const Save input = checkpoint_input(new_site(), Saver::checkpoint);
  add("Silu", {leaf});
  ++next;
  checkpoints.begin_backward(next, std::nullopt);
  EXPECT_EQ(role_of(input), Role::checkpoint);
}

TEST_F(Step, AReentrantCheckpointIsExactUntilBackwardHasShownItsRegion) {
  CallSite& site = new_site();
  EXPECT_EQ(role_of(checkpoint_input(site, Saver::reentrant_checkpoint)), Role::delicate);
  const NodeNumber checkpoint = next++;
  checkpoints.begin_backward(next, std::nullopt);
  add("Relu", {leaf});
  checkpoints.begin_backward(next, checkpoint);
  EXPECT_EQ(role_of(checkpoint_input(site, Saver::reentrant_checkpoint)), Role::checkpoint_kinked);
}

bool is_dead(ModelId /*model*/) { return false; }
bool is_alive(ModelId /*model*/) { return true; }

TEST_F(Step, ModelsAreToldApartByStructureAndByBeingAliveTogether) {
  const ModelId first = sites.model_for(1, is_dead);
  EXPECT_NE(sites.model_for(2, is_dead), first);
  EXPECT_NE(sites.model_for(1, is_alive), first);
  EXPECT_EQ(sites.model_for(1, is_dead), first);
}

TEST_F(Step, CopiesThatAreNeverFreedDoNotEachGetAModel) {
  std::set<ModelId> models;
  for (int copy = 0; copy < 100; ++copy) models.insert(sites.model_for(1, is_alive));
  EXPECT_EQ(models.size(), 4);
}

TEST_F(Step, WorkingCopiesKeepWhatWasLearntButASuccessorToALongRunStartsAfresh) {
  CallSite& site = sites.add(sites.model_for(1, is_dead), 7, "block", "train.py:1");
  const auto checks_after = [&](int steps) {
    measurements = 0;
    run_steps(steps);
    EXPECT_EQ(sites.find(sites.model_for(1, is_dead), 7), &site);
    add_saving(site, "Gelu", "self", leaf);
    return measurements;
  };
  EXPECT_EQ(checks_after(1) + checks_after(1), 2);
  for (int copy = 0; copy < 20; ++copy) EXPECT_EQ(checks_after(1), 0);
  EXPECT_EQ(checks_after(500), 1);
}

}  // namespace
}  // namespace comet::test
