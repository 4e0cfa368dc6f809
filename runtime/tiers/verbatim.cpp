#include "runtime/tiers/verbatim.hpp"

namespace comet {
namespace {

class Verbatim final : public Stored {
 public:
  Verbatim(Device& device, const Buffer& source)
      : device_(device), source_(source), part_(device.allocate(source.size, source.stream)) {
    device.copy(source, own_buffer());
  }

  [[nodiscard]] std::size_t footprint() const override { return part_.size; }
  std::span<Part> parts() override { return {&part_, 1}; }

  void restore(const Buffer& target) const override {
    if (target.size != source_.size || target.device != source_.device || target.stream != source_.stream) {
      throw std::runtime_error("the stored tensor has another size, device or stream");
    }
    device_.copy(own_buffer(), target);
  }

 private:
  [[nodiscard]] Buffer own_buffer() const {
    return {part_.memory.get(), source_.size, source_.device, source_.stream};
  }

  Device& device_;
  Buffer source_;  ///< Its memory is gone.
  Part part_;
};

}  // namespace

std::unique_ptr<Stored> store_verbatim(Device& device, const Buffer& source) {
  return std::make_unique<Verbatim>(device, source);
}

}  // namespace comet
