// The host's memory as a container shows it, and this process's share.
#include "runtime/host/system_memory.hpp"

#include <gtest/gtest.h>

#include <cstring>

#include "tests/profiler/scratch.hpp"

namespace comet::test {
namespace {

class Container : public testing::Test {
 protected:
  Container() { write("proc/meminfo", "MemTotal: 1000 kB\nMemFree: 1 kB\nMemAvailable: 800 kB\n"); }
  void write(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories((root.path() / path).parent_path());
    std::ofstream(root.path() / path) << text;
  }

  ScratchDirectory root;
};

TEST_F(Container, WithNoLimitHasTheSystemsMemory) {
  write("proc/self/cgroup", "0::/job\n");
  write("sys/fs/cgroup/job/memory.max", "max\n");
  EXPECT_EQ(host_memory(root.path()).capacity, 1000 << 10);
  EXPECT_EQ(host_memory(root.path()).room, 800 << 10);
}

TEST_F(Container, HasTheLeastLimitOfItsGroupsAndMayTakeTheirCache) {
  write("proc/self/cgroup", "0::/user/job\n");
  write("sys/fs/cgroup/user/job/memory.max", "9000\n");
  write("sys/fs/cgroup/user/memory.max", "5000\n");
  write("sys/fs/cgroup/user/memory.current", "3000\n");
  write("sys/fs/cgroup/user/memory.stat", "anon 2000\ninactive_file 1000\n");
  EXPECT_EQ(host_memory(root.path()).capacity, 5000);
  EXPECT_EQ(host_memory(root.path()).room, 3000);
}

TEST_F(Container, MayHaveTheFirstVersionOfGroups) {
  write("proc/self/cgroup", "5:pids:/other\n4:memory:/slurm/job\n0::/\n");
  write("sys/fs/cgroup/memory/slurm/job/memory.limit_in_bytes", "4000\n");
  EXPECT_EQ(host_memory(root.path()).capacity, 4000);
}

TEST(ResidentGauge, SeesAPeakThatIsOverAndLeavesWarmPagesOut) {
  constexpr std::size_t size = 16 * PagePool::granule;
  PagePool pool(4 * size, 4 * size);
  ResidentGauge gauge(pool);
  const Usage before = gauge.read();
  void* buffer = pool.allocate(size, PagePool::Zone::working);
  std::memset(buffer, 1, size);
  const Usage during = gauge.read();
  pool.release(buffer);
  const Usage after = gauge.read();
  EXPECT_GT(during.now, before.now + size * 3 / 4);
  EXPECT_GT(during.now, after.now + size * 3 / 4);
  EXPECT_GE(after.peak, after.now + size);
  pool.discard_warm(size / 4);
  EXPECT_EQ(pool.warm_bytes(), size / 4);
}

}  // namespace
}  // namespace comet::test
