// A file that has no name, and whose bytes stay out of the page cache.
#pragma once

#include <cstddef>
#include <filesystem>
#include <span>

namespace comet {

/// Only its user can read it, and it goes with the process, however that ends. Offsets, addresses and sizes
/// are multiples of a page. Failures are exceptions that name the cause.
class ScratchFile {
 public:
  explicit ScratchFile(const std::filesystem::path& directory);
  ~ScratchFile();
  ScratchFile(const ScratchFile&) = delete;
  ScratchFile& operator=(const ScratchFile&) = delete;

  void write(std::size_t offset, std::span<const std::byte> bytes) const;
  void read(std::size_t offset, std::span<std::byte> bytes) const;
  /// Whether its file system keeps files in memory, as tmpfs does.
  [[nodiscard]] bool is_in_memory() const;

 private:
  void drop_cached(std::size_t offset, std::size_t size) const;

  int descriptor_;
  bool is_direct_;
};

}  // namespace comet
