// cometctl run
#include <cerrno>
#include <cstdlib>
#include <iostream>
#include <system_error>

#include "cli/child.hpp"
#include "cli/commands.hpp"
#include "cli/preload.hpp"
#include "config/load.hpp"
#include "config/presets.hpp"
#include "config/text.hpp"

namespace comet {
namespace {

// As the shell and env(1) have them.
constexpr int exit_cannot_execute = 126;
constexpr int exit_not_found = 127;

/// The command may change directory before it imports PyTorch.
std::string absolute(const std::string& path) {
  return path.empty() ? "" : std::filesystem::absolute(path).string();
}

}  // namespace

int run_command(const RunOptions& options) {
  if (options.policy) {
    const std::string& policy = *options.policy;
    load_settings(policy);  // A mistake stops the job here, and not once on each rank after start-up.
    setenv("LIBCOMET_POLICY", (find_preset(policy) != nullptr ? policy : absolute(policy)).c_str(), 1);
  }
  if (options.memory_limit) {
    parse_amount(*options.memory_limit, "--memory-limit");
    setenv("LIBCOMET_MEMORY_LIMIT", options.memory_limit->c_str(), 1);
  }
  if (options.report_directory) setenv("LIBCOMET_REPORT_DIR", absolute(*options.report_directory).c_str(), 1);
  add_to_preload(find_preload());

  const std::string& program = options.command.front();
  const int error = execute(options.command);
  std::cerr << "cometctl: cannot run " << in_quotes(program) << ": " << std::generic_category().message(error)
            << "."
            << (program.ends_with(".py") ? " Name the interpreter too: python " + printable(program) : "")
            << '\n';
  return error == ENOENT ? exit_not_found : exit_cannot_execute;
}

}  // namespace comet
