#include "runtime/host/system_memory.hpp"

#include <algorithm>
#include <fstream>
#include <optional>
#include <string>
#include <utility>

namespace comet {
namespace {

namespace fs = std::filesystem;

/// The number after the next word `label`, or the next number if that is empty.
std::optional<std::uint64_t> number_after(std::istream& file, const std::string& label) {
  for (std::string word; word != label && file >> word;) {
  }
  std::uint64_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

std::optional<std::uint64_t> number_in(const fs::path& path, const std::string& label = "") {
  std::ifstream file(path);
  return number_after(file, label);
}

/// One of the two versions of control groups.
struct Hierarchy {
  const char* controller;  ///< As /proc/self/cgroup names it, between colons.
  const char* mount;
  const char *limit_file, *used_file;
};

/// As a path from the hierarchy's root.
fs::path own_group(const fs::path& root, const std::string& controller) {
  std::ifstream file(root / "proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    const std::size_t at = line.find(controller);
    if (at != std::string::npos) return fs::path(line.substr(at + controller.size())).relative_path();
  }
  return {};
}

void heed_group(const fs::path& folder, const Hierarchy& hierarchy, HostMemory& memory) {
  const auto limit = number_in(folder / hierarchy.limit_file);
  if (!limit) return;
  std::uint64_t held = number_in(folder / hierarchy.used_file).value_or(0);
  for (const char* cache : {"active_file", "inactive_file"})
    held -= std::min(held, number_in(folder / "memory.stat", cache).value_or(0));
  memory.capacity = std::min(memory.capacity, *limit);
  memory.room = std::min(memory.room, *limit - std::min(*limit, held));
}

}  // namespace

HostMemory host_memory(const fs::path& root) {
  std::ifstream system(root / "proc/meminfo");
  HostMemory memory;
  memory.capacity = number_after(system, "MemTotal:").value_or(UINT64_MAX >> 12) << 10;
  memory.room = number_after(system, "MemAvailable:").value_or(0) << 10;
  for (const Hierarchy& hierarchy :
       {Hierarchy{"::", "sys/fs/cgroup", "memory.max", "memory.current"},
        Hierarchy{":memory:", "sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes"}}) {
    for (fs::path group = own_group(root, hierarchy.controller);; group = group.parent_path()) {
      heed_group(root / hierarchy.mount / group, hierarchy, memory);
      if (group.empty()) break;
    }
  }
  return memory;
}

Resident resident_memory() {
  std::ifstream status("/proc/self/status");
  const std::uint64_t high_water = number_after(status, "VmHWM:").value_or(0) << 10;
  return {number_after(status, "VmRSS:").value_or(0) << 10, high_water};
}

Usage ResidentGauge::read() {
  const auto [resident, high_water] = resident_memory();
  const PagePool::Use pooled = pool_.take_use();
  const std::uint64_t now = resident - std::min(resident, pooled.warm);
  Usage usage{now, now + pooled.most - pooled.now};
  // The kernel's mark tells of a peak only by rising.
  if (std::exchange(high_water_, high_water) < high_water)
    usage.peak = std::max(usage.peak, high_water - std::min(high_water, std::max(warm_, pooled.warm)));
  warm_ = pooled.warm;
  return usage;
}

}  // namespace comet
