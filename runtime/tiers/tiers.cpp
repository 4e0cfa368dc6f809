#include "runtime/tiers/tiers.hpp"

#include <cstdlib>
#include <string>
#include <utility>

#include "config/load.hpp"
#include "config/text.hpp"
#include "runtime/tiers/spill.hpp"

namespace comet {
namespace {

/// The program may change its directory later.
std::filesystem::path resolve(std::string path) {
  const char* home = std::getenv("HOME");
  if (home != nullptr && (path == "~" || path.starts_with("~/"))) path.replace(0, 1, home);
  return std::filesystem::absolute(path);
}

}  // namespace

Tiers::Tiers(const Settings& settings, Report& report)
    : is_allowed_(settings.offload != Offload::none && settings.method != Method::observe), report_(report) {
  if (!is_allowed_ || settings.offload_dir.empty()) return;
  try {
    directory_ = resolve(settings.offload_dir);
    file();
  } catch (const std::exception& error) {
    throw PolicyError(printable(settings.source) + ": offload_dir " + in_quotes(settings.offload_dir) + ": " +
                      error.what() + ". Name a directory that exists, and that you may write to.");
  }
}

FileTier& Tiers::file() {
  if (!file_) file_ = std::make_unique<FileTier>(directory_);
  return *file_;
}

bool Tiers::has_room(int device) const {
  return is_allowed_ && !is_full_ && (device >= 0 || (device == host_device && !directory_.empty()));
}

std::unique_ptr<Parcel> Tiers::send(std::span<const Part> parts, Device& device, const Buffer& home) {
  if (!has_room(home.device)) return nullptr;
  Tier* pinned = device.host_tier();
  std::unique_ptr<Parcel> parcel = pinned != nullptr ? pinned->send(parts, home.stream) : nullptr;
  if (!parcel && !directory_.empty()) {
    if (file().is_in_memory()) {
      report_.warn("offload_dir",
                   "offload_dir is a tmpfs, so what moves there still takes the host's memory");
    }
    parcel = home.device == host_device ? file().send(parts, nullptr) : spill(parts, device, home, file());
  }
  if (!parcel)
    note_failure(std::runtime_error(directory_.empty() ? "the host's memory is full" : "the disk is full"));
  return parcel;
}

void Tiers::note_failure(const std::exception& error) {
  is_full_ = true;
  report_.warn("offload", std::string("some tensors stay where they are, and do not move: ") + error.what());
}

void Tiers::before_fork() {
  if (file_) file_->before_fork();
}

void Tiers::restart_in_child() {
  if (file_) inherited_.push_back(std::move(file_));
}

}  // namespace comet
