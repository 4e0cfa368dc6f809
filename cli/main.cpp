// cometctl's command line.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <functional>
#include <iostream>
#include <limits>

#include "cli/commands.hpp"
#include "config/text.hpp"

namespace comet {
namespace {

/// Holds what the parser fills in, and the command that it chose.
struct Invocation {
  std::function<int()> action;
  RunOptions run;
  ReportOptions report;
  std::vector<std::string> compared{"", ""};
  std::optional<std::string> policy, python;
  std::string file = "libcomet.yaml", preset = "auto";
  bool force = false;

  CLI::App* add(CLI::App& parent, const char* name, const char* help, std::function<int()> command) {
    return parent.add_subcommand(name, help)->callback([this, command = std::move(command)] {
      action = command;
    });
  }
};

CLI::Option* add_text(CLI::App& app, const char* name, std::optional<std::string>& to, const char* help,
                      const char* type) {
  return app
      .add_option_function<std::string>(
          name, [&to](const std::string& text) { to = text; }, help)
      ->type_name(type);
}

CLI::Validator whole_number() {
  const auto check = [](const std::string& text) {
    const bool whole =
        !text.empty() && text.size() < 19 && text.find_first_not_of("0123456789") == std::string::npos;
    return whole ? "" : "expected a whole number, found " + in_quotes(text);
  };
  return {check, ""};
}

void add_top(CLI::App& app, std::size_t& top) {
  app.add_option("--top", top, "How many layers to list")
      ->type_name("N")
      ->check(whole_number())
      ->capture_default_str();
  app.add_flag_callback(
      "--all", [&top] { top = std::numeric_limits<std::size_t>::max(); }, "List every layer");
}

void add_run(CLI::App& app, Invocation& in) {
  CLI::App& run =
      *in.add(app, "run", "Run a command with the library preloaded", [&] { return run_command(in.run); });
  add_text(run, "-p,--policy", in.run.policy,
           "A YAML file, or auto, lossless, comet, acgc, gist, observe or off", "POLICY");
  add_text(run, "--memory-limit", in.run.memory_limit,
           "The most that the job may take of its device, such as 20GiB or 90%", "SIZE");
  add_text(run, "--report-dir", in.run.report_directory, "Where reports go; empty for none", "DIR");
  run.footer("The command follows the options:\n  cometctl run --policy lossless -- python train.py");
}

void add_report(CLI::App& app, Invocation& in) {
  ReportOptions& options = in.report;
  CLI::App& report = *in.add(app, "report", "Show what made up the latest run's peak, and what to change",
                             [&] { return report_command(options); });
  report.add_option("path", options.path, "A report, or a directory of them; default: comet-reports")
      ->type_name("PATH");
  auto* json = report.add_flag("--json", options.json, "Print one JSON document");
  auto* csv =
      report.add_flag("--csv", options.csv, "Print a row for each place of each rank")->excludes(json);
  auto* html = add_text(report, "--html", options.html, "Write one offline page", "FILE");
  auto* trace = add_text(report, "--trace", options.trace, "Write a trace for Perfetto", "FILE");
  auto* follow = report.add_flag("-f,--follow", options.follow, "Print steps as they come, then the report");
  report.add_flag("--list", options.list, "List the runs")->excludes(json, csv, html, trace, follow);
  report
      .add_option_function<std::uint64_t>(
          "--rank", [&](std::uint64_t rank) { options.rank = rank; }, "Show this rank in place of the worst")
      ->type_name("N")
      ->check(whole_number());
  add_text(report, "--memory", options.memory,
           "Estimate the largest batch for this much memory, such as 24GiB; default: the run's device",
           "SIZE");
  report.add_flag("--each-layer", options.each_layer, "Give repeated layers a row each");
  add_top(report, options.top);
}

void add_compare(CLI::App& app, Invocation& in) {
  CLI::App& compare = *in.add(app, "compare", "Show two runs side by side", [&] {
    std::erase(in.compared, "");
    return compare_command(in.compared, in.report.top);
  });
  compare.add_option("a", in.compared[0], "A report, or a directory for its latest run")->type_name("PATH");
  compare.add_option("b", in.compared[1], "Likewise; without it, the two latest runs in one directory")
      ->type_name("PATH");
  add_top(compare, in.report.top);
}

void add_policy(CLI::App& app, Invocation& in) {
  CLI::App& policy = *app.add_subcommand("policy", "Write, check or show a policy")->require_subcommand(1);
  CLI::App& init = *in.add(policy, "init", "Write a commented policy to start from",
                           [&] { return policy_init(in.file, in.preset, in.force); });
  init.add_option("file", in.file, "Where to write it; - for standard output")
      ->type_name("FILE")
      ->capture_default_str();
  init.add_option("--preset", in.preset, "The preset to copy")->type_name("NAME")->capture_default_str();
  init.add_flag("--force", in.force, "Replace the file if it exists");
  for (CLI::App* command :
       {in.add(policy, "check", "Say whether a policy is valid", [&] { return policy_check(in.policy); }),
        in.add(policy, "show", "Print every setting of a policy, defaults included",
               [&] { return policy_show(in.policy); })}) {
    add_text(*command, "policy", in.policy, "A YAML file or a preset; default: LIBCOMET_POLICY", "POLICY");
  }
  in.add(policy, "schema", "Print the JSON Schema of a policy, for editors", policy_schema);
}

void add_doctor(CLI::App& app, Invocation& in) {
  CLI::App& doctor = *in.add(app, "doctor", "Say what is installed, and try a training step",
                             [&] { return doctor_command(in.python); });
  add_text(doctor, "--python", in.python, "The Python that trains; default: the one on PATH", "PATH");
}

/// Cuts the user's command off before CLI11 sees it, since CLI11 splits arguments such as "[1,2]".
std::vector<std::string> take_command(std::vector<std::string>& words, const CLI::App& run) {
  if (words.empty() || words[0] != "run") return {};
  auto at = words.begin() + 1;
  while (at != words.end() && *at != "--" && at->starts_with('-')) {
    const CLI::Option* option = run.get_option_no_throw(*at++);
    if (option != nullptr && option->get_expected_min() > 0 && at != words.end()) ++at;
  }
  std::vector<std::string> command(at != words.end() && *at == "--" ? at + 1 : at, words.end());
  words.erase(at, words.end());
  return command;
}

int usage_error(const std::string& message, const CLI::App& app) {
  std::string path = "cometctl";
  for (const CLI::App* at = &app; !at->get_subcommands().empty(); path += " " + at->get_name()) {
    at = at->get_subcommands().front();
  }
  std::cerr << "cometctl: " << printable(message) << "\nTry '" << path << " --help'.\n";
  return exit_usage;
}

int run_cometctl(std::vector<std::string> words) {
  CLI::App app("Runs training with libcomet, which compresses saved activations, and reads its reports.",
               "cometctl");
  app.set_version_flag("--version", "cometctl " LIBCOMET_VERSION);
  app.require_subcommand(1);
  Invocation in;
  for (const auto add : {add_run, add_report, add_compare, add_policy, add_doctor}) add(app, in);
  if (words.empty()) {
    std::cerr << app.help();
    return exit_usage;
  }
  std::vector<std::string_view> names;
  for (const CLI::App* command : app.get_subcommands([](const CLI::App*) { return true; }))
    names.push_back(command->get_name());
  if (!words[0].starts_with('-') && std::ranges::find(names, words[0]) == names.end()) {
    return usage_error("unknown command " + in_quotes(words[0]) + "." + suggestion(words[0], names) +
                           " Expected " + list_of(names) + ".",
                       app);
  }

  in.run.command = take_command(words, *app.get_subcommand("run"));
  try {
    std::ranges::reverse(words);
    app.parse(words);
  } catch (const CLI::ParseError& error) {
    return error.get_exit_code() == 0 ? app.exit(error) : usage_error(error.what(), app);
  }
  if (app.got_subcommand("run") && in.run.command.empty()) {
    return usage_error("run needs a command, as in 'cometctl run -- python train.py'.", app);
  }
  return in.action();
}

}  // namespace
}  // namespace comet

int main(int argc, char** argv) {
  try {
    const int status = comet::run_cometctl({argv + std::min(argc, 1), argv + argc});
    if (std::cout.flush()) return status;
    std::cerr << "cometctl: cannot write to standard output.\n";
  } catch (const std::exception& error) {
    std::cerr << "cometctl: " << error.what() << '\n';
  }
  return comet::exit_failure;
}
