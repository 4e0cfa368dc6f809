#include "runtime/tiers/spill.hpp"

#include <utility>
#include <vector>

#include "runtime/host/arena.hpp"

namespace comet {
namespace {

class Spilt final : public Parcel {
 public:
  Spilt(Device& device, const Buffer& home) : device_(device), home_(home) {}

  bool send(std::span<const Part> parts, Tier& tier) {
    const std::vector<Part> staged = stage(parts);
    for (std::size_t index = 0; index < parts.size(); ++index) {
      device_.copy(on_device(parts[index]), {staged[index].memory.get(), parts[index].size});
    }
    parcel_ = tier.send(staged, nullptr);
    return parcel_ != nullptr;
  }

  void fetch(std::span<const Part> parts) override {
    staged_ = stage(parts);
    parcel_->fetch(staged_);
    targets_.assign(parts.begin(), parts.end());
  }

  bool is_idle() override { return parcel_->is_idle(); }

  void complete() override {
    const std::vector<Part> staged = std::exchange(staged_, {});
    const std::vector<Part> targets = std::exchange(targets_, {});
    parcel_->complete();
    for (std::size_t index = 0; index < targets.size(); ++index) {
      device_.copy({staged[index].memory.get(), targets[index].size}, on_device(targets[index]));
    }
  }

 private:
  static std::vector<Part> stage(std::span<const Part> parts) {
    std::vector<Part> staged;
    for (const Part& part : parts) staged.push_back(allocate_part(nullptr, round_up(part.size, page_size)));
    return staged;
  }

  [[nodiscard]] Buffer on_device(const Part& part) const {
    return {part.memory.get(), part.size, home_.device, home_.stream};
  }

  Device& device_;
  Buffer home_;
  std::unique_ptr<Parcel> parcel_;
  std::vector<Part> staged_, targets_;  ///< Of a fetch.
};

}  // namespace

std::unique_ptr<Parcel> spill(std::span<const Part> parts, Device& device, const Buffer& home,
                              Tier& behind_host) {
  auto parcel = std::make_unique<Spilt>(device, home);
  return parcel->send(parts, behind_host) ? std::move(parcel) : nullptr;
}

}  // namespace comet
