// Chooses where bytes go when they leave their device.
#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "config/settings.hpp"
#include "profiler/report.hpp"
#include "runtime/device.hpp"
#include "runtime/tiers/file_tier.hpp"

namespace comet {

/// A GPU's bytes go to pinned host memory, and to the file once that is full. The host's go to the file.
class Tiers {
 public:
  /// Throws PolicyError if `offload_dir` cannot be used.
  Tiers(const Settings& settings, Report& report);

  /// Whether bytes on the device of this number have anywhere to go, as far as is known.
  [[nodiscard]] bool has_room(int device) const;
  /// As `Tier::send`. `home` gives the number of `device`, and the parts' stream.
  std::unique_ptr<Parcel> send(std::span<const Part> parts, Device& device, const Buffer& home);
  /// A transfer has failed. From now until `reopen`, there is no room.
  void note_failure(const std::exception& error);
  /// Once parcels may have gone.
  void reopen() { is_full_ = false; }

  void before_fork();
  /// The parent's file is only read from now on.
  void restart_in_child();

 private:
  FileTier& file();

  bool is_allowed_;
  std::filesystem::path directory_;  ///< Empty for no file.
  Report& report_;
  std::unique_ptr<FileTier> file_;
  std::vector<std::unique_ptr<FileTier>> inherited_;
  bool is_full_ = false;
};

}  // namespace comet
