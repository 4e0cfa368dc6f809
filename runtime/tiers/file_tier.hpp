// The tier behind host memory: a file in `offload_dir`.
#pragma once

#include <filesystem>

#include "runtime/host/extents.hpp"
#include "runtime/tiers/io_thread.hpp"
#include "runtime/tiers/scratch_file.hpp"
#include "runtime/tiers/tier.hpp"

namespace comet {

/// It takes parts of whole pages. After a write has failed, it uses only the stretch of the file before that.
class FileTier final : public Tier {
 public:
  /// Throws, with the cause, if it cannot create its file.
  explicit FileTier(const std::filesystem::path& directory);

  std::unique_ptr<Parcel> send(std::span<const Part> parts, void* stream) override;
  [[nodiscard]] bool is_in_memory() const { return file_.is_in_memory(); }
  void before_fork() { thread_.drain(); }

 private:
  class FileParcel;

  ScratchFile file_;
  Extents extents_;
  std::size_t usable_size_ = SIZE_MAX;
  IoThread thread_;  ///< It keeps the order of jobs, so an extent may be taken again while one still uses it.
};

}  // namespace comet
