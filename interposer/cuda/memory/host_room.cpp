#include "interposer/cuda/memory/host_room.hpp"

#include <algorithm>
#include <fstream>
#include <optional>
#include <string>
#include <utility>

namespace comet::tap {
namespace {

/// The number after the word `label`, or at the file's start.
std::optional<std::uint64_t> number_in(const std::string& path, const std::string& label = "") {
  std::ifstream file(path);
  for (std::string word; word != label && file >> word;) {
  }
  std::uint64_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

/// The process's group in the unified hierarchy, as a path from its root.
std::string own_group() {
  std::ifstream file("/proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("0::/")) return line.substr(3);
  }
  return "";
}

}  // namespace

std::uint64_t host_room() {
  std::uint64_t room = number_in("/proc/meminfo", "MemAvailable:").value_or(0) * 1024;
  const auto heed = [&](const std::string& folder, const char* limit_file, const char* used_file) {
    const auto limit = number_in(folder + limit_file);
    const auto used = number_in(folder + used_file);
    if (!limit || !used) return;
    std::uint64_t held = *used;
    for (const char* cache : {"active_file", "inactive_file"})
      held -= std::min(held, number_in(folder + "/memory.stat", cache).value_or(0));
    room = std::min(room, *limit - std::min(*limit, held));
  };
  heed("/sys/fs/cgroup/memory", "/memory.limit_in_bytes", "/memory.usage_in_bytes");
  for (std::string group = own_group();; group.resize(group.rfind('/'))) {
    heed("/sys/fs/cgroup" + group, "/memory.max", "/memory.current");
    if (group.empty()) return room;
  }
}

}  // namespace comet::tap
