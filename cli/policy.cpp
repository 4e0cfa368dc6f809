// cometctl policy
#include <cstdlib>
#include <filesystem>

#include "cli/commands.hpp"
#include "cli/output.hpp"
#include "config/describe.hpp"
#include "config/load.hpp"
#include "config/presets.hpp"
#include "profiler/units.hpp"

namespace comet {
namespace {

Settings load(const std::optional<std::string>& policy) {
  return policy ? load_settings(*policy) : settings_for(nullptr);
}

}  // namespace

int policy_init(const std::string& file, const std::string& preset, bool force) {
  const Preset* found = find_preset(preset);
  if (found == nullptr) {
    std::vector<std::string_view> names;
    for (const Preset& known : presets()) names.push_back(known.name);
    std::cerr << "cometctl: unknown preset " << in_quotes(preset) << "." << suggestion(preset, names)
              << " Expected " << list_of(names) << ".\n";
    return exit_usage;
  }
  if (file != "-" && !force && std::filesystem::exists(file)) {
    throw std::runtime_error(printable(file) + " exists. Add --force to replace it.");
  }
  write_file(file, [&](std::ostream& out) { out << found->text; });
  if (file == "-") return 0;
  // A bare name that is also a preset's would select the preset.
  const std::string word = printable(shell_word(find_preset(file) != nullptr ? "./" + file : file));
  std::cout << "Wrote " << printable(file) << ". Train with it: cometctl run --policy " << word
            << " -- python train.py\n";
  return 0;
}

int policy_check(const std::optional<std::string>& policy) {
  const Settings settings = load(policy);
  std::cout << printable(settings.source) << " is valid: method " << name_of(settings.method) << ", "
            << format_count(settings.rules.size(), "rule") << ".\n";
  return 0;
}

int policy_show(const std::optional<std::string>& policy) {
  std::cout << to_yaml(load(policy));
  return 0;
}

int policy_schema() {
  std::cout << json_schema();
  return 0;
}

}  // namespace comet
