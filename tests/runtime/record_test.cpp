// A record's states, and every transition between them.
#include "runtime/records/record.hpp"

#include <gtest/gtest.h>

#include <array>
#include <functional>
#include <stdexcept>
#include <string_view>

namespace comet::test {
namespace {

constexpr std::size_t size = 4096, footprint = 512;
constexpr View view{size, DType::float32, "float32", {}};
constexpr ReaderId first = 1, second = 2;

struct Copy final : Stored {
  [[nodiscard]] std::size_t footprint() const override { return test::footprint; }
  void restore(const Buffer& /*target*/) const override {}
};

std::string_view state_of(const Record& record) {
  if (record.is<state::InUse>()) return "in use";
  if (record.is<state::Encoding>()) return "encoding";
  if (record.is<state::Kept>()) return "kept";
  return record.is<state::Stored>() ? "stored" : "restored";
}

Record record_in(std::string_view state, Encoding encoding = Encoding::bounded) {
  Record record(1, view, first);
  record.choice.spec = {.encoding = encoding, .type = DType::float32};
  if (state == "encoding") record.begin_encoding({}, nullptr);
  if (state == "kept") record.keep({Reason::small});
  if (state == "stored" || state == "restored") record.store(std::make_unique<Copy>());
  if (state == "restored") record.note_restored();
  return record;
}

constexpr auto states = std::to_array<std::string_view>({"in use", "encoding", "kept", "stored", "restored"});

TEST(Record, EachTransitionLeadsWhereItSaysAndIsRefusedElsewhere) {
  struct Transition {
    std::function<void(Record&)> apply;
    std::array<std::string_view, states.size()> from_each_state;  ///< Empty where it is refused.
  };
  const std::vector<Transition> transitions{
      {[](Record& record) { record.begin_encoding({}, nullptr); }, {"encoding", "", "", "", ""}},
      {&Record::end_encoding, {"", "in use", "", "", ""}},
      {[](Record& record) { record.store(std::make_unique<Copy>()); }, {"stored", "", "", "", ""}},
      {[](Record& record) { record.keep({Reason::rule}); }, {"kept", "", "kept", "", "kept"}},
      {&Record::note_restored, {"", "", "", "restored", "restored"}},
      {&Record::drop_restored, {"", "", "", "", "stored"}},
      {&Record::reconsider, {"in use", "", "in use", "", "in use"}}};
  for (const Transition& transition : transitions) {
    for (std::size_t from = 0; from < states.size(); ++from) {
      SCOPED_TRACE(testing::Message() << "row " << &transition - transitions.data() << ", " << states[from]);
      Record record = record_in(states[from]);
      const std::string_view target = transition.from_each_state[from];
      if (target.empty()) {
        EXPECT_THROW(transition.apply(record), std::logic_error);
      } else {
        transition.apply(record);
      }
      EXPECT_EQ(state_of(record), target.empty() ? states[from] : target);
      EXPECT_EQ(record.stored() != nullptr, record.is<state::Stored>() || record.is<state::Restored>());
    }
  }
}

TEST(Record, ItsStateSaysWhatItHoldsAndWhatAReadNeeds) {
  const auto expect = [](std::string_view state, std::size_t held, Need need) {
    const Record record = record_in(state);
    EXPECT_EQ(record.held(), held) << state;
    EXPECT_EQ(record.need(first, Asker::its_node), need) << state;
    EXPECT_EQ(record.need(first, Asker::script), need) << state;
  };
  expect("in use", size, Need::use_original);
  expect("encoding", size, Need::use_original);
  expect("kept", size, Need::use_original);
  expect("stored", footprint, Need::restore);
  expect("restored", size + footprint, Need::use_restored);
}

TEST(Record, TheScriptIsNeverGivenAMaskInPlaceOfValues) {
  Record record = record_in("stored", Encoding::mask);
  EXPECT_EQ(record.need(first, Asker::script), Need::values_dropped);
  EXPECT_EQ(record.need(first, Asker::its_node), Need::restore);
  record.note_restored();
  record.add_reader(second, view);
  record.keep({Reason::unknown_reader});
  EXPECT_EQ(record.need(first, Asker::script), Need::values_dropped);
  EXPECT_EQ(record.need(second, Asker::script), Need::use_original);
}

TEST(Record, ARestoredCopyWaitsForEachReaderThatItHadThen) {
  Record record = record_in("stored");
  const auto unserved = [&] { return record.as<state::Restored>()->unserved_readers; };
  record.add_reader(second, view);
  record.note_restored();
  record.add_reader(second + 1, view);
  EXPECT_EQ(unserved(), 2);
  record.note_read(first);
  record.note_read(first);
  record.remove_reader(first);
  EXPECT_EQ(unserved(), 1);
  record.remove_reader(second);
  EXPECT_EQ(unserved(), 0);
  EXPECT_THROW(record.note_read(second), std::out_of_range);
}

}  // namespace
}  // namespace comet::test
