// Reads a policy from a preset's name, a file or text.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

#include "config/settings.hpp"

namespace comet {

/// Its message names the file, the line, the cause and the fix.
class PolicyError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// `source` names the text in messages. Throws PolicyError.
Settings parse_settings(std::string_view text, const std::string& source);

/// A size, a percentage or `none`, from the option or variable `source`. Throws PolicyError.
Amount parse_amount(std::string_view text, const std::string& source);

/// Takes what LIBCOMET_POLICY may hold; empty means `auto`. Throws PolicyError.
Settings load_settings(const std::string& preset_or_path);

/// What a job runs with: `policy`, or LIBCOMET_POLICY if that is null, and LIBCOMET_MEMORY_LIMIT over either.
/// Throws PolicyError.
Settings settings_for(const char* policy);

}  // namespace comet
