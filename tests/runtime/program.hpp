// Plays a framework's part against a Runtime.
#pragma once

#include <algorithm>
#include <array>
#include <filesystem>
#include <string>
#include <vector>

#include "runtime/records/runtime.hpp"
#include "tests/profiler/scratch.hpp"

namespace comet::test {

inline constexpr float fixed_bound = 0.25F;

inline Settings fixed_settings(Format format = Format::entropy) {
  return {.method = Method::fixed,
          .format = format,
          .min_tensor_size = 1024,
          .host_pool_size = 0,
          .fixed = {Treatment::Kind::relative_bound, fixed_bound}};
}

inline View floats_view(std::size_t size) { return {size, DType::float32, "float32", {}}; }

class Program {
 public:
  explicit Program(Device* device, Settings with = fixed_settings())
      : settings(std::move(with)), runtime(settings, policy, report, [device](int) { return device; }) {}

  Handle save(std::size_t size, Role role, TensorId tensor = 0) {
    const Handle handle = runtime.save(tensor, floats_view(size));
    runtime.label(handle, {policy.add({.role = role}), role});
    return handle;
  }

  [[nodiscard]] const Record& record(Handle handle) const { return runtime.records().at(handle.tensor); }

  /// In the order in which a tap offers them.
  std::vector<TensorId> due() {
    std::array<TensorId, WatchList::most_due> out{};
    const auto used = std::span(out).first(runtime.due(out));
    return {used.rbegin(), used.rend()};
  }

  /// How many lines of the report hold `text`.
  [[nodiscard]] std::size_t reported(const std::string& text) const {
    std::size_t count = 0;
    for (const auto& entry : std::filesystem::directory_iterator(directory.path())) {
      std::ifstream file(entry.path());
      for (std::string line; std::getline(file, line);) count += line.find(text) == std::string::npos ? 0 : 1;
    }
    return count;
  }

  ScratchDirectory directory;
  Settings settings;
  Policy policy{settings};
  Report report{{.directory = directory.path()}, settings};
  Runtime runtime;
};

}  // namespace comet::test
