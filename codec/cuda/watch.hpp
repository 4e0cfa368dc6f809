// What an encoder tells the host of its tensor's magnitudes, by plain stores to pinned memory.
#pragma once

#include "codec/cuda/values.hpp"
#include "codec/format/bounded.hpp"
#include "codec/format/glimpse.hpp"
#include "codec/format/groups.hpp"

namespace comet::cuda {

/// Of the threads that find more than was expected, any one may have the last word.
template <DType type>
LIBCOMET_DEVICE void report_largest(const WatchArguments& watch, float largest) {
  store_if((largest > watch.largest_expected) & (largest < format::precision_of(type).huge),
           watch.findings + Findings::largest, to_bits(largest));
}

/// `comet::glimpse`, by one warp.
template <DType type>
LIBCOMET_DEVICE void report_glimpse(const WatchArguments& watch, const Bits<type>* values, Word count) {
  const Word rows = format::glimpsed_rows(count / row_size);
  format::GlimpseSums own;
  LIBCOMET_UNROLL(1)
  for (Word index = lane_index(); index < rows; index += warp_size) {
    const Bits<type>* row = values + format::glimpsed_row(index, count / row_size / rows) * row_size;
    float low = format::infinity;
    float high = -format::infinity;
    LIBCOMET_UNROLL(8)
    for (Word column = 0; column < row_size; ++column) {
      const float x = format::unless_huge(widen<type>(load(row + column)), format::precision_of(type).huge);
      low = lesser(low, x);
      high = greater(high, x);
    }
    own.add_row(low, high);
  }
  const format::GlimpseSums all{warp_sum(own.rows), warp_sum(own.peak_logarithms),
                                from_bits(warp_float_sum(own.peaks, 1)),
                                from_bits(warp_float_sum(own.ranges, 1))};
  if (lane_index() == 0) {
    store(reinterpret_cast<std::uint64_t*>(watch.findings + Findings::glimpse),
          std::uint64_t{to_bits(all.offset())} << 32 | to_bits(all.typical()));
  }
}

/// For every thread of an encoder to call. Only lossy coders have a `watched_type`.
template <class Coder, class Arguments>
LIBCOMET_DEVICE void glimpse_if_watched(const Arguments& arguments) {
  if constexpr (requires { Coder::watched_type; }) {
    if (block_index() == 0 && warp_index() == 0 && arguments.watch.findings != nullptr) {
      report_glimpse<Coder::watched_type>(
          arguments.watch, static_cast<const typename Coder::Value*>(arguments.values), arguments.count);
    }
  }
}

}  // namespace comet::cuda
