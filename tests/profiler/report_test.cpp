#include "profiler/report.hpp"

#include <gmock/gmock.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <nlohmann/json.hpp>

#include "profiler/log.hpp"
#include "profiler/process.hpp"
#include "profiler/thinning.hpp"
#include "tests/profiler/scratch.hpp"

namespace comet {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

template <class Action>
std::string standard_error_of(const Action& action) {
  testing::internal::CaptureStderr();
  action();
  return testing::internal::GetCapturedStderr();
}

std::vector<json> lines_of(const fs::path& path) {
  std::vector<json> lines;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) lines.push_back(json::parse(line));
  return lines;
}

class ReportTest : public testing::Test {
 protected:
  [[nodiscard]] std::vector<fs::path> files() const { return {fs::directory_iterator(directory), {}}; }
  [[nodiscard]] std::vector<json> lines() const { return lines_of(files().at(0)); }

  ScopedVariable level{"LIBCOMET_LOG", nullptr};
  ScratchDirectory scratch;
  fs::path directory = scratch.path() / "new" / "reports";
  Report report{{.directory = directory, .tap = "torch"}, Settings{}};
};

TEST_F(ReportTest, NothingIsWrittenOrSaidBeforeTheFirstSavedTensor) {
  EXPECT_EQ(standard_error_of([&] { report.close({}); }), "");
  EXPECT_FALSE(fs::exists(directory));
}

TEST_F(ReportTest, KeepsThePublicContract) {
  const ScopedVariable rank("RANK", "3");
  report.open();
  report.write(StepEvent{.step = 1, .saved_bytes = 5000000000, .stored_bytes = 400});
  EXPECT_THAT(files().at(0).filename().string(),
              testing::EndsWith("-rank3-" + std::to_string(getpid()) + ".jsonl"));
  ASSERT_EQ(lines().size(), 2U) << "a step is on disk before the run ends";
  EXPECT_EQ(lines()[0]["version"], 1);
  const json step = lines()[1];
  EXPECT_EQ(step["event"], "step");
  EXPECT_EQ(step["saved_bytes"], 5000000000);
  EXPECT_EQ(step["stored_bytes"], 400);
  EXPECT_GT(step["peak_bytes"], 1 << 20);
  report.close({.steps = 1, .tensors_stored = 7});
  EXPECT_EQ(lines().back()["event"], "exit");
  EXPECT_EQ(lines().back()["tensors_stored"], 7);
}

TEST_F(ReportTest, TheSummaryOfAJobOnAGpuIsAboutTheGpu) {
  Footprint footprint{.plain_saved_bytes = 900 << 20};
  footprint[MemoryPart::weights] = 100 << 20;
  footprint[MemoryPart::saved_stored] = 50 << 20;
  report.open();
  report.write(
      MemoryEvent{.peak = {3, StepPhase::backward, "Mm", "head"}, .course = {footprint}, .on_device = true});
  EXPECT_THAT(standard_error_of([&] { report.close({}); }),
              StartsWith("libcomet: peak memory 150 MiB on the GPU; without libcomet, about 1000 MiB\n"
                         "libcomet: the peak is in step 3's backward pass, at Mm in head: weights 100 MiB; "
                         "saved tensors, stored 50.0 MiB\n"));
}

TEST(Thinning, ACourseKeepsItsPeakWithLibcometAndWithout) {
  std::vector<Footprint> course(10 * max_footprints);
  course[777][MemoryPart::libcomet] = 5;
  course[778].plain_saved_bytes = 9;
  const std::vector<Footprint> shorter = bounded(course);
  EXPECT_LE(shorter.size(), max_footprints);
  EXPECT_EQ(std::ranges::max(shorter, {}, &Footprint::total).total(), 5U);
  EXPECT_EQ(std::ranges::max(shorter, {}, &Footprint::plain_total).plain_total(), 9U);
}

TEST_F(ReportTest, TheSummaryGivesThePeakThenTheRatioAndTheNextCommand) {
  report.open();
  report.write(StepEvent{.step = 1, .saved_bytes = 10 << 20, .stored_bytes = 1 << 20});
  EXPECT_THAT(standard_error_of([&] { report.close({.steps = 1}); }),
              AllOf(StartsWith("libcomet: peak memory "),
                    HasSubstr("libcomet: step 1 saved 10.0 MiB, stored in 1.00 MiB (ratio 10.0x"),
                    HasSubstr("cometctl report " + files().at(0).string())));
}

TEST_F(ReportTest, ALongRunIsThinnedButKeepsItsFirstLargestAndLastSteps) {
  constexpr std::uint64_t last = 20011, largest = 15013;
  report.open();
  for (std::uint64_t step = 1; step <= last; ++step) {
    report.write(
        StepEvent{.step = step, .saved_bytes = step == largest ? 9000U : 1000U, .stored_bytes = 100});
  }
  const auto all = lines();
  EXPECT_LT(all.size(), 1800U);
  EXPECT_EQ(all[1000]["step"], 1000);
  EXPECT_EQ(std::ranges::count_if(all, [](const json& line) { return line.value("saved_bytes", 0) == 9000; }),
            1);
  EXPECT_EQ(all.back()["step"], last);
  EXPECT_EQ(all.back()["total_stored_bytes"], last * 100);
}

TEST_F(ReportTest, OfAMillionStepsFewPassTheThinnerOrWantDetail) {
  Thinner thinner(1000);
  int steps = 0, details = 0;
  for (std::uint64_t step = 1; step <= 1000000; ++step) {
    steps += thinner.pass() ? 1 : 0;
    details += report.wants_detail(step) ? 1 : 0;
  }
  EXPECT_LT(steps, 2500);
  EXPECT_EQ(details, 21);
}

TEST(Thinning, ADeepModelKeepsItsTotalsAndItsPeak) {
  DetailEvent detail;
  for (std::uint32_t i = 0; i < 20000; ++i) {
    detail.places.push_back({.id = i, .saved_bytes = 10, .stored_bytes = i % 7});
    if (i % 2 == 0) detail.places.back().reason = Reason::small;
    detail.timeline.push_back({.tensor = i, .bytes = i == 777 ? 1U : 10U, .held_bytes = i == 777 ? 99U : 5U});
  }
  const DetailEvent shorter = bounded(detail);
  EXPECT_LE(shorter.places.size(), max_places);
  EXPECT_LE(shorter.timeline.size(), max_moments);
  std::uint64_t saved = 0, small = 0;
  for (const PlaceEvent& place : shorter.places) (place.reason ? small : saved) += place.saved_bytes;
  EXPECT_EQ(saved, 100000U);
  EXPECT_EQ(small, 100000U);
  EXPECT_EQ(std::ranges::max(shorter.timeline, {}, &Moment::held_bytes).held_bytes, 99U);
}

TEST_F(ReportTest, AnyNameLeavesValidJson) {
  report.open();
  report.write(DetailEvent{.step = 1, .places = {{.module = "a\"\n\xff", .largest_error = std::nan("")}}});
  EXPECT_EQ(lines().back()["places"][0]["module"], "a\"\n\ufffd");
}

TEST_F(ReportTest, EachTopicWarnsOnceEvenBeforeTheFileExists) {
  EXPECT_EQ(standard_error_of([&] {
              report.warn("arena", "it is full");
              report.open();
              report.warn("arena", "it is full again");
            }),
            "libcomet: warning: it is full\n");
  ASSERT_EQ(lines().size(), 2U);
  EXPECT_EQ(lines()[1]["message"], "it is full");
}

TEST_F(ReportTest, AnUnwritableDirectoryCostsOneWarning) {
  std::ofstream(scratch.path() / "new") << "a file where the directory should be";
  const std::string said = standard_error_of([&] {
    report.open();
    report.write(StepEvent{.step = 1});
    report.write(StepEvent{.step = 2});
  });
  EXPECT_THAT(said, StartsWith("libcomet: warning: cannot write a report"));
  EXPECT_EQ(std::ranges::count(said, '\n'), 1);
  EXPECT_FALSE(report.wants_detail(1));
}

TEST_F(ReportTest, AFullDiskCostsOneWarningAndLeavesWholeLines) {
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit tight{4000, before.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tight);
  const std::string said = standard_error_of([&] {
    report.open();
    for (std::uint64_t step = 1; step < 100; ++step) report.write(StepEvent{.step = step});
  });
  setrlimit(RLIMIT_FSIZE, &before);
  static_cast<void>(std::signal(SIGXFSZ, handler));
  EXPECT_EQ(std::ranges::count(said, '\n'), 1);
  EXPECT_EQ(lines().back()["event"], "step");
}

TEST_F(ReportTest, AReusedPidDoesNotOverwriteAnOlderReport) {
  report.open();
  Report second({.directory = directory}, Settings{});
  second.open();
  EXPECT_EQ(files().size(), 2U);
}

TEST_F(ReportTest, AForkedChildWritesItsOwnFile) {
  report.open();
  const fs::path parents = files().at(0);
  const pid_t child = fork();
  if (child == 0) {
    report.forget_parent();
    report.open();
    report.write(StepEvent{.step = 1});
    _exit(0);
  }
  waitpid(child, nullptr, 0);
  ASSERT_EQ(files().size(), 2U);
  EXPECT_EQ(lines_of(parents).size(), 1U);
  const fs::path childs = files().at(files().at(0) == parents ? 1 : 0);
  EXPECT_THAT(childs.string(), testing::EndsWith("-" + std::to_string(child) + ".jsonl"));
  EXPECT_EQ(lines_of(childs).back()["step"], 1);
}

TEST(Process, RanksOfOneLaunchShareARunAndTwoLaunchesDoNot) {
  const ScopedVariable world("WORLD_SIZE", "2"), local("LOCAL_WORLD_SIZE", "2"),
      id("TORCHELASTIC_RUN_ID", "none");
  const auto run_of = [](const char* rank, const char* error_file) {
    const ScopedVariable a("RANK", rank), b("TORCHELASTIC_ERROR_FILE", error_file);
    return this_process().run;
  };
  EXPECT_EQ(run_of("0", "/t/none_a/attempt_0/0/error.json"), run_of("1", "/t/none_a/attempt_0/1/error.json"));
  EXPECT_NE(run_of("0", "/t/none_a/attempt_0/0/error.json"), run_of("1", "/t/none_b/attempt_0/1/error.json"));
}

TEST(Log, TheVariableSetsTheLevelAndEveryLineHasThePrefix) {
  const auto said_at = [](const char* name) {
    const ScopedVariable level("LIBCOMET_LOG", name);
    return standard_error_of([] {
      log(Level::debug, "d");
      log(Level::info, "{a}\nb");
      log(Level::error, "e");
    });
  };
  EXPECT_EQ(said_at(nullptr), "libcomet: {a}\nlibcomet: b\nlibcomet: error: e\n");
  EXPECT_EQ(said_at("WARN"), "libcomet: error: e\n");
  EXPECT_EQ(said_at("off"), "");
  EXPECT_THAT(said_at("debug"), StartsWith("libcomet: debug: d\n"));
  EXPECT_THAT(said_at("loud"), AllOf(HasSubstr("LIBCOMET_LOG is 'loud'"), HasSubstr("error: e")));
}

}  // namespace
}  // namespace comet
