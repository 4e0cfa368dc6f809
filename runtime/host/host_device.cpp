#include "runtime/host/host_device.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <stdexcept>
#include <vector>

#include "codec/codec.hpp"
#include "runtime/stopwatch.hpp"

namespace comet {
namespace {

// One thread's share at a time: small enough to split a modest tensor, and to stay in its cache.
constexpr std::size_t segment_values = 16 * tile_values;
// Segments are coded into scratch a wave at a time, then packed into one block of just the right size.
constexpr std::size_t wave_segments = 64;
constexpr std::size_t estimate_tiles = 12;

/// A buffer, cut into pieces of so many values.
class Pieces {
 public:
  Pieces(DType type, const Buffer& buffer, std::size_t values)
      : bytes_(buffer.bytes()), values_(values), stride_(values * size_of(type)) {}
  [[nodiscard]] std::size_t count() const { return round_up(bytes_.size(), stride_) / stride_; }
  [[nodiscard]] std::uint64_t first(std::size_t index) const { return index * values_; }
  std::span<std::byte> operator[](std::size_t index) const {
    return bytes_.subspan(index * stride_, std::min(stride_, bytes_.size() - index * stride_));
  }

 private:
  std::span<std::byte> bytes_;
  std::size_t values_, stride_;
};

class HostStored final : public Stored {
 public:
  HostStored(const Spec& spec, const Workers& workers) : spec_(spec), workers_(workers) {}

  /// Makes room for segments of these sizes.
  void append(PagePool* pool, std::span<const std::size_t> sizes) {
    part_bytes_ += footprint_of(parts_.emplace_back(allocate_part(pool, sum_of(sizes))));
    std::size_t offset = 0;
    for (const std::size_t size : sizes) {
      segments_.push_back(
          {offset, static_cast<std::uint32_t>(size), static_cast<std::uint32_t>(parts_.size() - 1)});
      offset += size;
    }
  }

  [[nodiscard]] std::span<std::byte> segment(std::size_t index) const {
    const Segment& found = segments_[index];
    return {parts_[found.part].memory.get() + found.offset, found.size};
  }

  [[nodiscard]] std::size_t footprint() const override {
    return part_bytes_ + sizeof(*this) + segments_.capacity() * sizeof(Segment);
  }

  std::span<Part> parts() override { return parts_; }

  void restore(const Buffer& target) const override {
    const Pieces pieces(spec_.type, target, segment_values);
    if (pieces.count() != segments_.size()) throw std::runtime_error("the stored tensor has another size");
    workers_.for_each(segments_.size(), [&](std::size_t index) {
      if (!decode(spec_, pieces.first(index), segment(index), pieces[index])) {
        throw std::runtime_error("the stored bytes are damaged");
      }
    });
  }

 private:
  struct Segment {
    std::size_t offset;
    std::uint32_t size, part;
  };

  Spec spec_;
  const Workers& workers_;
  std::vector<Part> parts_;
  std::vector<Segment> segments_;
  std::size_t part_bytes_ = 0;
};

class HostTiming final : public Timing {
 public:
  void stop() override { seconds_ = clock_.seconds(); }
  std::optional<double> seconds() override { return seconds_; }

 private:
  Stopwatch clock_;
  double seconds_ = 0;
};

/// Encodes a tensor's segments, on any threads, and gathers its magnitudes if they are asked for.
class WatchingEncoder {
 public:
  WatchingEncoder(const Spec& spec, const StoreOptions& options) : spec_(spec), watches_(options.watch) {}

  std::size_t operator()(std::uint64_t first, std::span<const std::byte> values, std::span<std::byte> out) {
    float found = 0;
    const std::size_t size = encode(spec_, first, values, out, Backend::simd, watches_ ? &found : nullptr);
    float known = largest_.load(std::memory_order_relaxed);
    while (found > known && !largest_.compare_exchange_weak(known, found, std::memory_order_relaxed)) {
    }
    return size;
  }

  /// Once every segment is encoded.
  [[nodiscard]] std::optional<Magnitudes> magnitudes(const Buffer& source) const {
    if (!watches_) return std::nullopt;
    Magnitudes found = glimpse(spec_.type, source.bytes());
    found.largest = largest_;
    return found;
  }

 private:
  const Spec& spec_;
  bool watches_;
  std::atomic<float> largest_ = 0;
};

bool compares(const StoreOptions& options) { return options.verify || options.measure_error; }

Deviation decode_and_compare(const Spec& spec, std::uint64_t first, std::span<const std::byte> stored,
                             std::span<const std::byte> original, bool verify) {
  std::vector<std::byte> decoded(original.size());
  if (!decode(spec, first, stored, decoded)) return {.promise_kept = false};
  if (spec.width != 0 && !verify) return {.largest_error = largest_error(spec, first, original, decoded)};
  return compare(spec, first, original, decoded);
}

void judge(std::span<const Deviation> deviations, const StoreOptions& options,
           std::optional<double>& largest_error) {
  for (const Deviation& deviation : deviations) {
    if (!deviation.promise_kept) throw std::runtime_error("a decoded value missed its bound");
    if (options.measure_error) largest_error = std::max(largest_error.value_or(0), deviation.largest_error);
  }
}

}  // namespace

std::span<std::byte> HostDevice::scratch(std::size_t size) {
  if (scratch_.bytes().size() < size) scratch_ = Block(nullptr, size);
  return scratch_.bytes();
}

StoreResult HostDevice::store(const Spec& spec, const Buffer& source, const StoreOptions& options) {
  if (spec.width != 0) return store_in_place(spec, source, options);
  const Pieces pieces(spec.type, source, segment_values);
  const std::size_t stride = round_up(max_encoded_size(spec, segment_values), page_size);
  const auto room = scratch(stride * std::min(pieces.count(), wave_segments));
  auto stored = std::make_unique<HostStored>(spec, workers_);
  std::optional<double> largest_error;
  WatchingEncoder encoder(spec, options);
  for (std::size_t start = 0; start < pieces.count(); start += wave_segments) {
    const std::size_t count = std::min(wave_segments, pieces.count() - start);
    std::array<std::size_t, wave_segments> sizes{};
    std::vector<Deviation> deviations(compares(options) ? count : 0);
    workers_.for_each(count, [&](std::size_t slot) {
      const std::size_t index = start + slot;
      const auto out = room.subspan(slot * stride, stride);
      sizes[slot] = encoder(pieces.first(index), pieces[index], out);
      if (compares(options)) {
        deviations[slot] = decode_and_compare(spec, pieces.first(index), out.first(sizes[slot]),
                                              pieces[index], options.verify);
      }
    });
    judge(deviations, options, largest_error);
    stored->append(pool_, std::span(sizes).first(count));
    if (stored->footprint() > options.limit) return {};
    workers_.for_each(count, [&](std::size_t slot) {
      std::memcpy(stored->segment(start + slot).data(), &room[slot * stride], sizes[slot]);
    });
  }
  return {
      .stored = std::move(stored), .largest_error = largest_error, .magnitudes = encoder.magnitudes(source)};
}

StoreResult HostDevice::store_in_place(const Spec& spec, const Buffer& source, const StoreOptions& options) {
  const std::vector<std::size_t> sizes = fixed_rate_sizes(spec, source, segment_values);
  if (sum_of(sizes) > options.limit) return {};
  const Pieces pieces(spec.type, source, segment_values);
  auto stored = std::make_unique<HostStored>(spec, workers_);
  stored->append(pool_, sizes);
  if (stored->footprint() > options.limit) return {};
  std::vector<Deviation> deviations(compares(options) ? sizes.size() : 0);
  WatchingEncoder encoder(spec, options);
  workers_.for_each(sizes.size(), [&](std::size_t index) {
    encoder(pieces.first(index), pieces[index], stored->segment(index));
    if (compares(options))
      deviations[index] = decode_and_compare(spec, pieces.first(index), stored->segment(index), pieces[index],
                                             options.verify);
  });
  StoreResult result{.stored = std::move(stored), .magnitudes = encoder.magnitudes(source)};
  judge(deviations, options, result.largest_error);
  return result;
}

std::size_t HostDevice::estimate(const Spec& spec, const Buffer& source) {
  if (spec.width != 0) return sum_of(fixed_rate_sizes(spec, source, segment_values));
  const Pieces tiles(spec.type, source, tile_values);
  const auto room = scratch(max_encoded_size(spec, tile_values));
  const std::size_t count = std::min(estimate_tiles, tiles.count());
  double read = 0;
  double written = 0;
  for (std::size_t pick = 0; pick < count; ++pick) {
    // A different spot in each stretch, or every pick might fall on the same channel of its sample.
    const std::size_t stretch = tiles.count() / count;
    const std::size_t index = pick * tiles.count() / count + pick * stretch / count;
    read += static_cast<double>(tiles[index].size());
    written += static_cast<double>(encode(spec, tiles.first(index), tiles[index], room));
  }
  return count == 0 ? 0 : static_cast<std::size_t>(written / read * static_cast<double>(source.size));
}

void HostDevice::perturb(const Spec& spec, const Buffer& source, const Buffer& target) {
  const Pieces from(spec.type, source, segment_values);
  const Pieces to(spec.type, target, segment_values);
  workers_.for_each(from.count(), [&](std::size_t index) {
    comet::perturb(spec, from.first(index), from[index], to[index]);
  });
}

Part HostDevice::allocate(std::size_t size, void* /*stream*/) { return allocate_part(pool_, size); }

void HostDevice::copy(const Buffer& source, const Buffer& target) {
  const Pieces from(DType::bits64, source, segment_values);
  const Pieces to(DType::bits64, target, segment_values);
  workers_.for_each(from.count(),
                    [&](std::size_t index) { std::ranges::copy(from[index], to[index].begin()); });
}

std::unique_ptr<Timing> HostDevice::start_timing(void* /*stream*/) { return std::make_unique<HostTiming>(); }

Statistics HostDevice::measure(DType type, const Buffer& values) {
  const Pieces pieces(type, values, segment_values);
  std::vector<Statistics> parts(pieces.count());
  workers_.for_each(parts.size(),
                    [&](std::size_t index) { parts[index] = comet::measure(type, pieces[index]); });
  Statistics whole;
  for (const Statistics& part : parts) whole += part;  // In order, so that the thread count changes nothing.
  return whole;
}

std::vector<Statistics> HostDevice::measure_channels(DType type, const Buffer& values, std::size_t channels,
                                                     std::uint64_t inner) {
  std::vector<Statistics> sums(channels);
  comet::measure_channels(type, 0, values.bytes(), inner, sums);
  return sums;
}

}  // namespace comet
