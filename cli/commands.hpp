// One function a command. Each returns the exit status, or throws with a message for the user.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace comet {

inline constexpr int exit_failure = 1;
inline constexpr int exit_usage = 2;

struct RunOptions {
  std::optional<std::string> policy, memory_limit, report_directory;
  std::vector<std::string> command;
};
/// Returns only when the command cannot be started.
int run_command(const RunOptions& options);

struct ReportOptions {
  std::string path;  ///< Empty for the report directory.
  bool json = false, csv = false, follow = false, list = false, each_layer = false;
  std::optional<std::string> html, trace, memory;
  std::optional<std::uint64_t> rank;
  std::size_t top = 15;
};
int report_command(const ReportOptions& options);

/// With fewer than two paths, compares the two latest runs in one directory.
int compare_command(const std::vector<std::string>& paths, std::size_t top);

int policy_init(const std::string& file, const std::string& preset, bool force);
/// For these two, no policy means the one that LIBCOMET_POLICY names.
int policy_check(const std::optional<std::string>& policy);
int policy_show(const std::optional<std::string>& policy);
int policy_schema();

int doctor_command(const std::optional<std::string>& python);

}  // namespace comet
