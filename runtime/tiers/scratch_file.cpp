#include "runtime/tiers/scratch_file.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <system_error>

namespace comet {
namespace {

[[noreturn]] void fail(const char* doing) { throw std::system_error(errno, std::generic_category(), doing); }

int create_in(const std::filesystem::path& directory) {
  std::string path = directory / "libcomet-XXXXXX";
  const int descriptor = mkostemp(path.data(), O_CLOEXEC);
  if (descriptor < 0) fail("cannot create a file there");
  unlink(path.c_str());
  return descriptor;
}

}  // namespace

ScratchFile::ScratchFile(const std::filesystem::path& directory)
    : descriptor_(create_in(directory)), is_direct_(fcntl(descriptor_, F_SETFL, O_DIRECT) == 0) {}

ScratchFile::~ScratchFile() { close(descriptor_); }

void ScratchFile::write(std::size_t offset, std::span<const std::byte> bytes) const {
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t count =
        pwrite(descriptor_, &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
    if (count < 0) fail("cannot write to the file");
    done += static_cast<std::size_t>(count);
  }
  if (!is_direct_ && fdatasync(descriptor_) != 0) fail("cannot write to the file");
  drop_cached(offset, bytes.size());
}

void ScratchFile::read(std::size_t offset, std::span<std::byte> bytes) const {
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t count =
        pread(descriptor_, &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
    if (count < 0) fail("cannot read the file in offload_dir");
    if (count == 0) throw std::runtime_error("the file in offload_dir has been cut short");
    done += static_cast<std::size_t>(count);
  }
  drop_cached(offset, bytes.size());
}

void ScratchFile::drop_cached(std::size_t offset, std::size_t size) const {
  if (!is_direct_)
    posix_fadvise(descriptor_, static_cast<off_t>(offset), static_cast<off_t>(size), POSIX_FADV_DONTNEED);
}

bool ScratchFile::is_in_memory() const {
  struct statfs system {};
  return fstatfs(descriptor_, &system) == 0 && system.f_type == TMPFS_MAGIC;
}

}  // namespace comet
