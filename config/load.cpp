#include "config/load.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <system_error>
#include <vector>

#include "config/document.hpp"
#include "config/presets.hpp"
#include "config/text.hpp"

namespace comet {
namespace {

constexpr std::array built_in{
#include "config/presets.inc"
};

[[noreturn]] void refuse_file(const std::string& path, int error) {
  std::string message =
      printable(path) + ": cannot read the policy: " + std::generic_category().message(error) + ".";
  if (error == ENOENT) {
    std::vector<std::string_view> names;
    for (const Preset& preset : presets()) names.push_back(preset.name);
    message +=
        suggestion(path, names) + " Give the path of a YAML file, or a preset: " + list_of(names) + ".";
  }
  throw PolicyError(message);
}

struct CloseFile {
  void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
};

/// Stops one byte past the limit, so that /dev/zero or a checkpoint given by mistake is refused at once.
std::string read_policy(const std::string& path) {
  const std::unique_ptr<std::FILE, CloseFile> file(std::fopen(path.c_str(), "rbe"));
  if (!file) refuse_file(path, errno);
  std::string text(max_policy_bytes + 1, '\0');
  text.resize(std::fread(text.data(), 1, text.size(), file.get()));
  if (std::ferror(file.get()) != 0) refuse_file(path, errno);
  return text;
}

}  // namespace

std::span<const Preset> presets() { return built_in; }

const Preset* find_preset(std::string_view name) {
  const auto* found =
      std::ranges::find_if(built_in, [&](const Preset& p) { return same_name(p.name, name); });
  return found == built_in.end() ? nullptr : found;
}

Settings load_settings(const std::string& preset_or_path) {
  if (const Preset* preset = find_preset(trimmed(preset_or_path).empty() ? "auto" : preset_or_path)) {
    return parse_settings(preset->text, std::string(preset->name));
  }
  return parse_settings(read_policy(preset_or_path), preset_or_path);
}

Settings settings_for(const char* policy) {
  if (policy == nullptr) policy = std::getenv("LIBCOMET_POLICY");
  Settings settings = load_settings(policy != nullptr ? policy : "");
  const char* limit = std::getenv("LIBCOMET_MEMORY_LIMIT");
  if (limit != nullptr && *limit != '\0')
    settings.memory_limit = parse_amount(limit, "LIBCOMET_MEMORY_LIMIT");
  return settings;
}

}  // namespace comet
