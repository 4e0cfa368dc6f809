// What only the host has: extents, the page pool and workers.
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>
#include <thread>

#include "runtime/host/host_device.hpp"
#include "tests/runtime/program.hpp"
#include "tests/runtime/rig.hpp"
#include "tests/runtime/storing_device.hpp"

namespace comet::test {
namespace {

constexpr std::size_t granule = PagePool::granule;
constexpr auto working = PagePool::Zone::working;

std::size_t resident_bytes(void* start, std::size_t size) {
  std::vector<unsigned char> pages(size / page_size);
  EXPECT_EQ(mincore(start, size, pages.data()), 0);
  return page_size * static_cast<std::size_t>(std::ranges::count_if(pages, [](auto x) { return x & 1; }));
}

void thread_team(void (*body)(void*), void* argument, unsigned threads, unsigned /*flags*/) {
  std::vector<std::jthread> team;
  while (team.size() < threads) team.emplace_back(body, argument);
}

TEST(Extents, TakesTheBestFit) {
  Extents extents(100);
  for (const std::size_t size : {30, 10, 20, 10}) extents.take(size);
  extents.give_back(0);
  extents.give_back(40);
  EXPECT_EQ(extents.take(15)->offset, 40);
  EXPECT_EQ(extents.take(30)->offset, 0);
  EXPECT_FALSE(extents.take(31));
}

TEST(Extents, NeverOverlapAndMergeBackIntoOne) {
  constexpr std::size_t capacity = 1000;
  Extents extents(capacity);
  Random random(1);
  std::map<std::size_t, std::size_t> taken;
  for (int round = 0; round < 3000; ++round) {
    if (const auto extent = random() % 2 == 0 ? extents.take(1 + random() % 90) : std::nullopt) {
      ASSERT_TRUE(taken.emplace(extent->offset, extent->size).second);
    } else if (!taken.empty()) {
      const auto victim = std::next(taken.begin(), static_cast<std::ptrdiff_t>(random() % taken.size()));
      ASSERT_EQ(extents.give_back(victim->first).size, victim->second);
      taken.erase(victim);
    }
    std::size_t end = 0;
    for (const auto& [offset, size] : taken) ASSERT_LE(std::exchange(end, offset + size), offset);
    ASSERT_LE(end, capacity);
  }
  for (const auto& [offset, size] : taken) extents.give_back(offset);
  EXPECT_TRUE(extents.take(capacity));
}

TEST(PagePool, KeepsOnlyItsLimitWarm) {
  PagePool pool(32 * granule, 2 * granule);
  void* buffer = pool.allocate(6 * granule, working);
  std::memset(buffer, 1, 6 * granule);
  pool.release(buffer);
  EXPECT_EQ(pool.warm_bytes(), 2 * granule);
  EXPECT_EQ(resident_bytes(buffer, 6 * granule), 2 * granule);
  EXPECT_NE(pool.allocate(2 * granule, PagePool::Zone::stored), nullptr);
  EXPECT_EQ(pool.warm_bytes(), 0);
  EXPECT_EQ(resident_bytes(buffer, 6 * granule), 0);
}

TEST(PagePool, DiscardsWhatIsWarmAndNothingThatIsInUse) {
  PagePool pool(32 * granule, 32 * granule);
  void* kept = std::memset(pool.allocate(granule, working), 1, granule);
  void* freed = std::memset(pool.allocate(2 * granule, working), 1, 2 * granule);
  pool.release(freed);
  pool.discard_warm();
  EXPECT_EQ(pool.warm_bytes(), 0);
  EXPECT_EQ(resident_bytes(freed, 2 * granule), 0);
  EXPECT_EQ(resident_bytes(kept, granule), granule);
}

TEST(PagePool, KeepsNothingWarmThatANewBufferHasYetToFaultIn) {
  constexpr std::size_t size = 3 * granule;
  for (const bool is_written : {false, true}) {
    PagePool pool(32 * granule, 32 * granule);
    void* first = std::memset(pool.allocate(size, working), 1, size);
    void* second = pool.allocate(size, working);
    if (is_written) std::memset(second, 1, size);
    pool.release(first);
    EXPECT_EQ(resident_bytes(first, size), is_written ? size : 0);
    EXPECT_EQ(pool.warm_bytes(), is_written ? size : 0);
  }
}

TEST(PagePool, RefusesWhatDoesNotFitAndABlockGoesToTheKernel) {
  PagePool pool(2 * granule, 0);
  EXPECT_EQ(pool.allocate(3 * granule, working), nullptr);
  EXPECT_EQ(PagePool(0, 0).allocate(page_size, working), nullptr);
  EXPECT_TRUE(pool.owns(Block(&pool, granule).bytes().data()));
  const Block large(&pool, 3 * granule);
  EXPECT_FALSE(pool.owns(large.bytes().data()));
  EXPECT_EQ(large.bytes().size(), 3 * granule);
}

TEST(Block, LessThanAPageTakesLessThanAPage) {
  PagePool pool(2 * granule, 0);
  for (const std::size_t size : {1U, 1000U, 4080U}) {
    EXPECT_GE(Block(&pool, size).bytes().size(), size);
    EXPECT_LT(footprint_of(allocate_part(&pool, size)), size + 32);
  }
  EXPECT_EQ(footprint_of(allocate_part(&pool, page_size - 1)), page_size);
}

TEST(PagePool, BuffersKeepTheirContentsAmongThreads) {
  // Nothing is kept warm, since ThreadSanitizer does not follow pages that mremap moves.
  PagePool pool(64 * granule, 0);
  std::vector<std::jthread> threads;
  for (unsigned char mark = 1; mark <= 4; ++mark) {
    threads.emplace_back([&pool, mark] {
      Random random(mark);
      for (int round = 0; round < 30; ++round) {
        const std::size_t size = 1 + random() % granule;
        auto* buffer = static_cast<unsigned char*>(pool.allocate(size, working));
        buffer[0] = buffer[size - 1] = mark;
        std::this_thread::yield();
        EXPECT_EQ(buffer[0] + buffer[size - 1], 2 * mark);
        pool.release(buffer);
      }
    });
  }
}

TEST(Workers, RunEachJobOnceAndPassOnAFailure) {
  const Workers workers{thread_team, 3};
  std::vector<int> runs(100);
  workers.for_each(runs.size(), [&](std::size_t index) { ++runs[index]; });
  EXPECT_EQ(runs, std::vector(100, 1));
  EXPECT_THROW(workers.for_each(10, [](std::size_t) { throw std::range_error("failed"); }), std::range_error);
}

TEST(HostDevice, GivesTheSameValuesOnSeveralThreads) {
  const Spec spec{.encoding = Encoding::bounded, .type = DType::float32, .bound = 0.25F};
  Bytes values = bytes_of(normal(70 * tile_values + 5, 1));
  Bytes restored(values.size());
  const Workers workers{thread_team, 3};
  PagePool pool(8 * granule, 0);
  HostDevice device(&pool, workers);
  device.store(spec, {values.data(), values.size()}, {}).stored->restore({restored.data(), restored.size()});
  EXPECT_TRUE(restored == reference(spec, values));
}

/// Its codec misses every bound, which only verifying shows.
class MissingDevice final : public StoringDevice {
 public:
  explicit MissingDevice(Device& inner) : inner_(inner) {}

  StoreResult store(const Spec& spec, const Buffer& source, const StoreOptions& options) override {
    if (options.verify) throw std::runtime_error("a decoded value missed its bound");
    return inner_.store(spec, source, options);
  }

 private:
  Device& inner_;
};

TEST(Verify, ReachesTheDeviceAndAMissThatItReportsKeepsTheOriginal) {
  const Workers workers;
  HostDevice host(nullptr, workers);
  MissingDevice device(host);
  Bytes values = bytes_of(rectified(6 * tile_values, 1));
  for (const bool verify : {false, true}) {
    Settings settings = fixed_settings();
    settings.verify = verify;
    Program program(&device, settings);
    const Handle handle = program.save(values.size(), Role::linear);
    EXPECT_EQ(program.runtime.idle(handle.tensor, {values.data(), values.size()}, true),
              verify ? Verdict::keep : Verdict::release);
  }
}

}  // namespace
}  // namespace comet::test
