#include "runtime/cuda/pinned_tier.hpp"

#include <algorithm>
#include <optional>
#include <vector>

#include "runtime/cuda/event.hpp"
#include "runtime/host/page_pool.hpp"

namespace comet::cuda {
namespace {

// Pinning is slow, and stalls the device. So each chunk doubles the pinned memory, within these sizes.
constexpr std::size_t smallest_chunk = std::size_t{8} << 20, largest_chunk = std::size_t{1} << 30;

}  // namespace

class PinnedTier::PinnedParcel final : public Parcel {
 public:
  PinnedParcel(PinnedTier& tier, Chunk& chunk, std::size_t offset, void* stream)
      : context_(tier.context_),
        copies_(tier.stream_),
        home_(static_cast<CUstream_st*>(stream)),
        chunk_(chunk),
        offset_(offset) {}

  ~PinnedParcel() override {
    try {
      complete();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the device is of no more use.
    }
    chunk_.extents.give_back(offset_);
  }
  PinnedParcel(const PinnedParcel&) = delete;
  PinnedParcel& operator=(const PinnedParcel&) = delete;

  void write(std::span<const Part> parts) {
    transfer(parts, [&](const Part& part, std::byte* pinned) {
      return context_.driver().cuMemcpyDtoHAsync(pinned, address_of(part.memory.get()), part.size, copies_);
    });
  }

  void fetch(std::span<const Part> parts) override {
    transfer(parts, [&](const Part& part, const std::byte* pinned) {
      return context_.driver().cuMemcpyHtoDAsync(address_of(part.memory.get()), pinned, part.size, copies_);
    });
  }

  bool is_idle() override {
    try {
      return !done_ || done_->has_passed();
    } catch (const std::exception&) {
      return true;  // `complete` deals with it.
    }
  }

  void complete() override {
    if (!done_) return;
    try {
      // Once the parts are freed, their stream may use the memory again.
      const Queue home(context_, home_);
      context_.check(context_.driver().cuStreamWaitEvent(home_, done_->signal()->event, 0),
                     "waiting for a copy");
    } catch (const Unavailable&) {
      wait_on_host();  // A stream under capture must not wait for one that is not.
    } catch (const std::exception&) {
      wait_on_host();
      throw;
    }
    done_.reset();
    held_.clear();
  }

 private:
  template <class Copy>
  void transfer(std::span<const Part> parts, Copy copy) {
    const Queue home(context_, home_);
    const Queue copies(context_, copies_);
    held_.assign(parts.begin(), parts.end());
    try {
      context_.order(home_, copies_);
      std::byte* pinned = chunk_.memory + offset_;
      for (const Part& part : parts) {
        context_.check(copy(part, pinned), "copying between the device and the host");
        pinned += part.size;
      }
      done_.emplace(context_).record(copies);
    } catch (const std::exception&) {
      wait_on_host();
      throw;
    }
  }

  void wait_on_host() {
    const Context::RelaxedScope scope(context_);
    context_.check(context_.driver().cuStreamSynchronize(copies_), "waiting for a copy");
    done_.reset();
    held_.clear();
  }

  Context& context_;
  CUstream_st *copies_, *home_;
  Chunk& chunk_;
  std::size_t offset_;
  std::vector<Part> held_;
  std::optional<Event> done_;
};

PinnedTier::Chunk* PinnedTier::pin(std::size_t least) {
  const Context::RelaxedScope scope(context_);
  if (stream_ == nullptr)
    context_.check(context_.driver().cuStreamCreate(&stream_, non_blocking_stream), "creating a stream");
  for (const std::size_t size :
       {std::max(least, std::clamp(pinned_bytes_, smallest_chunk, largest_chunk)), least}) {
    void* memory = nullptr;
    // A refusal is no fault of the device's.
    if (!may_pin_(size) || context_.driver().cuMemHostAlloc(&memory, size, mapped_for_devices) != success)
      continue;
    pinned_bytes_ += size;
    return &chunks_.emplace_back(Chunk{static_cast<std::byte*>(memory), Extents(size)});
  }
  return nullptr;
}

std::unique_ptr<Parcel> PinnedTier::send(std::span<const Part> parts, void* stream) {
  const std::size_t size = round_up(size_of(parts), page_size);
  for (std::size_t index = 0; index < chunks_.size() || pin(size) != nullptr; ++index) {
    const auto extent = chunks_[index].extents.take(size);
    if (!extent) continue;
    auto parcel = std::make_unique<PinnedParcel>(*this, chunks_[index], extent->offset, stream);
    parcel->write(parts);
    return parcel;
  }
  return nullptr;
}

}  // namespace comet::cuda
