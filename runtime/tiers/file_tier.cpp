#include "runtime/tiers/file_tier.hpp"

#include <algorithm>
#include <chrono>
#include <stdexcept>
#include <string_view>
#include <utility>
#include <vector>

namespace comet {
namespace {

constexpr std::size_t largest_file = std::size_t{1} << 50;

std::span<std::byte> bytes_of(const Part& part) { return {part.memory.get(), part.size}; }

std::size_t hash_of(const Part& part) {
  return std::hash<std::string_view>{}({reinterpret_cast<const char*>(part.memory.get()), part.size});
}

}  // namespace

class FileTier::FileParcel final : public Parcel {
 public:
  FileParcel(FileTier& tier, std::size_t offset) : tier_(tier), offset_(offset) {}
  ~FileParcel() override { tier_.extents_.give_back(offset_); }
  FileParcel(const FileParcel&) = delete;
  FileParcel& operator=(const FileParcel&) = delete;

  void write(std::span<const Part> parts) {
    hashes_->resize(parts.size());
    transfer(parts, [](const ScratchFile& file, std::size_t offset, const Part& part, std::size_t& hash) {
      hash = hash_of(part);
      file.write(offset, bytes_of(part));
    });
  }

  void fetch(std::span<const Part> parts) override {
    transfer(parts, [](const ScratchFile& file, std::size_t offset, const Part& part, std::size_t hash) {
      file.read(offset, bytes_of(part));
      if (hash_of(part) != hash) throw std::runtime_error("the file in offload_dir is damaged");
    });
  }

  bool is_idle() override {
    return !done_.valid() || done_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  }

  void complete() override {
    if (!done_.valid()) return;
    try {
      done_.get();
    } catch (const std::exception&) {
      if (!is_written_) tier_.usable_size_ = std::min(tier_.usable_size_, offset_);
      throw;
    }
    is_written_ = true;
  }

 private:
  /// The job may outlive the parcel.
  template <class Step>
  void transfer(std::span<const Part> parts, Step step) {
    auto job = [&file = tier_.file_, offset = offset_, hashes = hashes_, step,
                parts = std::vector(parts.begin(), parts.end())]() mutable {
      const std::vector<Part> held = std::move(parts);  // They are let go of before the job counts as done.
      for (std::size_t index = 0; index < held.size(); offset += held[index++].size) {
        step(file, offset, held[index], hashes->at(index));
      }
    };
    done_ = tier_.thread_.submit(std::packaged_task<void()>(std::move(job)));
  }

  FileTier& tier_;
  std::size_t offset_;
  std::shared_ptr<std::vector<std::size_t>> hashes_ = std::make_shared<std::vector<std::size_t>>();
  std::future<void> done_;
  bool is_written_ = false;
};

FileTier::FileTier(const std::filesystem::path& directory) : file_(directory), extents_(largest_file) {}

std::unique_ptr<Parcel> FileTier::send(std::span<const Part> parts, void* /*stream*/) {
  const auto extent = extents_.take(size_of(parts));
  if (!extent) return nullptr;
  auto parcel = std::make_unique<FileParcel>(*this, extent->offset);
  if (extent->offset + extent->size > usable_size_) return nullptr;
  parcel->write(parts);
  return parcel;
}

}  // namespace comet
