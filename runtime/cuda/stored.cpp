#include "runtime/cuda/stored.hpp"

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "codec/codec.hpp"
#include "runtime/cuda/fixed_rate.hpp"
#include "runtime/cuda/segment.hpp"
#include "runtime/host/page_pool.hpp"

namespace comet::cuda {
namespace {

// What PyTorch's allocator rounds every size up to.
constexpr std::size_t granule = 512;
// Scratch for a place's first tensor, as a share of its size; and for later ones, over what the last took.
constexpr double first_share = 1.0 / 3;
constexpr double headroom = 1.25;

/// Too little costs a second read of the tensor, and too much raises the peak.
double scratch_share(const Buffer& source, const StoreOptions& options) {
  const auto size = static_cast<double>(source.size);
  if (options.expected > options.limit) return 0;  // Counting will most likely show that it stays.
  const double guess =
      options.expected ? headroom * static_cast<double>(*options.expected) / size : first_share;
  return std::min(guess, static_cast<double>(options.limit) / size);
}

class CudaStored final : public Stored {
 public:
  CudaStored(Context& context, DeviceSpec spec, const Buffer& source, std::size_t segment_values)
      : context_(context), spec_(std::move(spec)), source_(source), segment_values_(segment_values) {}

  std::byte* append(const Queue& queue, std::size_t size) {
    return parts_.emplace_back(Part{queue.allocate(size), size}).memory.get();
  }
  void decode_part(const Queue& queue, std::size_t index, const Segment& target) const {
    const Part& part = parts_[index];
    if (spec_->width != 0) return decode_fixed_rate(queue, *spec_, part.memory.get(), target);
    decode(queue, spec_, {part.memory.get(), part.size}, target);
  }

  [[nodiscard]] std::size_t footprint() const override {
    std::size_t total = round_up(spec_->channels.bounds.size_bytes(), granule);
    for (const Part& each : parts_) total += round_up(each.size, granule);
    return total;
  }

  std::span<Part> parts() override { return parts_; }

  void restore(const Buffer& target) const override {
    if (target.size != source_.size || target.device != source_.device) {
      throw std::runtime_error("the stored tensor has another size or device");
    }
    const Queue queue(context_, target.stream);
    if (context_.found_damage()) throw std::runtime_error("stored bytes on the GPU were damaged");
    if (target.stream == source_.stream) return decode_into(queue, target);

    const Queue home(context_, source_.stream);
    context_.order(home.stream(), queue.stream());
    try {
      decode_into(queue, target);
      // The memory will be freed in its own stream's order.
      context_.order(queue.stream(), home.stream());
    } catch (...) {
      const Context::RelaxedScope scope(context_);
      context_.driver().cuStreamSynchronize(queue.stream());
      throw;
    }
  }

 private:
  void decode_into(const Queue& queue, const Buffer& target) const {
    const std::vector<Segment> segments = segments_of(spec_->type, target, segment_values_);
    for (std::size_t index = 0; index < parts_.size(); ++index) decode_part(queue, index, segments[index]);
  }

  Context& context_;
  DeviceSpec spec_;
  Buffer source_;  ///< Its memory is gone.
  std::size_t segment_values_;
  std::vector<Part> parts_;
};

/// If the options ask for it: the GPU decodes, and the host waits and judges. Gives the largest error.
std::optional<double> verify(const Queue& queue, const Spec& spec, const CudaStored& stored,
                             std::span<const Segment> segments, const StoreOptions& options) {
  if (!options.verify) return std::nullopt;
  double largest_error = 0;
  for (std::size_t index = 0; index < segments.size(); ++index) {
    const auto& [first, values] = segments[index];
    const Allocation memory = queue.allocate(values.size());
    const std::span decoded(memory.get(), values.size());
    stored.decode_part(queue, index, {first, decoded});
    const Deviation deviation = compare(spec, first, queue.download(values), queue.download(decoded));
    if (!deviation.promise_kept) throw std::runtime_error("a decoded value missed its bound");
    largest_error = std::max(largest_error, deviation.largest_error);
  }
  return options.measure_error ? std::optional(largest_error) : std::nullopt;
}

class Storing final : public Pending {
 public:
  Storing(const Queue& queue, const Spec& spec, const Buffer& source, const StoreOptions& options,
          const WatchArguments& watch, std::size_t segment_values)
      : context_(queue.context()),
        host_spec_(spec),
        spec_(queue, spec),
        source_(source),
        options_(options),
        segment_values_(segment_values),
        segments_(segments_of(spec.type, source, segment_values)) {
    const double share = scratch_share(source, options);
    for (const Segment& segment : segments_) {
      const auto room = static_cast<std::size_t>(share * static_cast<double>(segment.values.size()));
      encoders_.push_back(std::make_unique<Encoder>(queue, spec_, segment, room, watch));
      last_done_ = encoders_.back()->done();
    }
  }

  bool is_ready() noexcept override {
    try {
      return fence()->has_passed();
    } catch (const std::exception&) {
      return true;  // `finish` reports it.
    }
  }

  [[nodiscard]] std::shared_ptr<Fence> fence() const override { return last_done_; }

  [[nodiscard]] std::size_t scratch_size() const override {
    std::size_t total = round_up(host_spec_.channels.bounds.size_bytes(), granule);
    for (const auto& encoder : encoders_) total += round_up(encoder->scratch_size(), granule);
    return total;
  }

  StoreResult finish() override {
    const Queue queue(context_, source_.stream);
    std::size_t footprint = round_up(host_spec_.channels.bounds.size_bytes(), granule);
    for (const auto& encoder : encoders_) footprint += round_up(encoder->size(), granule);
    if (context_.has_failed()) throw DriverError("an earlier call to the CUDA driver failed");
    if (footprint > options_.limit) return {};
    if (!std::ranges::all_of(encoders_, &Encoder::had_room)) return encode_again(queue);

    auto stored = std::make_unique<CudaStored>(context_, spec_, source_, segment_values_);
    for (auto& encoder : encoders_) {
      encoder->compact(queue, stored->append(queue, encoder->size()));
      encoder.reset();
    }
    const auto largest_error = verify(queue, host_spec_, *stored, segments_, options_);
    return {std::move(stored), largest_error};
  }

 private:
  StoreResult encode_again(const Queue& queue) {
    if (std::exchange(second_try_, true))
      throw std::runtime_error("the tensor changed while it was being stored");
    for (std::size_t index = 0; index < encoders_.size(); ++index) {
      if (encoders_[index]->had_room()) continue;
      const std::size_t size = std::exchange(encoders_[index], nullptr)->size();
      encoders_[index] = std::make_unique<Encoder>(queue, spec_, segments_[index], size);
      last_done_ = encoders_[index]->done();
    }
    return {.pending = std::make_unique<Storing>(std::move(*this))};
  }

  Context& context_;
  Spec host_spec_;
  DeviceSpec spec_;
  Buffer source_;
  StoreOptions options_;
  std::size_t segment_values_;
  std::vector<Segment> segments_;
  std::vector<std::unique_ptr<Encoder>> encoders_;
  std::shared_ptr<Event> last_done_;  ///< They all share a stream.
  bool second_try_ = false;
};

StoreResult store_at_fixed_rate(const Queue& queue, const Spec& spec, const Buffer& source,
                                const StoreOptions& options, const WatchArguments& watch,
                                std::size_t segment_values) {
  auto stored =
      std::make_unique<CudaStored>(queue.context(), DeviceSpec(queue, spec), source, segment_values);
  const std::vector<std::size_t> sizes = fixed_rate_sizes(spec, source, segment_values);
  std::size_t footprint = 0;
  for (const std::size_t size : sizes) footprint += round_up(size, granule);
  if (footprint > options.limit) return {};
  const std::vector<Segment> segments = segments_of(spec.type, source, segment_values);
  for (std::size_t index = 0; index < segments.size(); ++index) {
    encode_fixed_rate(queue, spec, segments[index], stored->append(queue, sizes.at(index)), watch);
  }
  const auto largest_error = verify(queue, spec, *stored, segments, options);
  return {std::move(stored), largest_error};
}

}  // namespace

StoreResult begin_store(Context& context, const Spec& spec, const Buffer& source, const StoreOptions& options,
                        const WatchArguments& watch, std::size_t segment_values) {
  const Queue queue(context, source.stream);
  if (spec.width != 0) return store_at_fixed_rate(queue, spec, source, options, watch, segment_values);
  return {.pending = std::make_unique<Storing>(queue, spec, source, options, watch, segment_values)};
}

}  // namespace comet::cuda
