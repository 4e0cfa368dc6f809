// One pass over a tile, with its sums in the order that the format fixes.
#pragma once

#include "codec/cuda/row.hpp"
#include "codec/format/block_scales.hpp"
#include "codec/format/bounded.hpp"

namespace comet::cuda {

struct TileSurvey : format::Survey {
  float block_sum;  ///< Of the 64 values that this thread's row belongs to.
};

/// `value(column, bits)` gives each value as a float.
template <Pace pace, class T, class Function>
LIBCOMET_DEVICE TileSurvey survey(Block& block, Values<T>& values, float huge, Function value) {
  float largest = 0;
  Word least_magnitude = ~0U;
  Word most_bits = 0;
  // Shifted along, as in Symbols.
  Vector<float, 4> sums{};
  Vector<float, 4> squares{};
  LIBCOMET_UNROLL(static_cast<int>(pace))
  for (Word column = 0; column < half_row; column += 4) {
    const auto summand = [&](float x) {
      const float kept = fabsf(x) < huge ? x : 0;
      largest = fmaxf(largest, fabsf(kept));
      least_magnitude = lesser(least_magnitude, to_bits(x) << 1);
      most_bits = greater(most_bits, to_bits(kept));
      return fabsf(kept) < format::negligible ? 0 : kept;
    };
    const auto low = values.four(column);
    const auto high = values.four(column + half_row);
    float sum[4];
    float square[4];
    LIBCOMET_UNROLL()
    for (Word i = 0; i < 4; ++i) {
      const float a = summand(value(column + i, low.at[i]));
      const float b = summand(value(column + half_row + i, high.at[i]));
      sum[i] = a + b;
      square[i] = a * a + b * b;
    }
    sums = {{sums.at[1], sums.at[2], sums.at[3], (sum[0] + sum[1]) + (sum[2] + sum[3])}};
    squares = {
        {squares.at[1], squares.at[2], squares.at[3], (square[0] + square[1]) + (square[2] + square[3])}};
  }
  const float row_sum = (sums.at[0] + sums.at[1]) + (sums.at[2] + sums.at[3]);
  const float row_squares = (squares.at[0] + squares.at[1]) + (squares.at[2] + squares.at[3]);
  const auto all = block.share(warp_float_sum(row_squares, 1), warp_max(to_bits(largest)),
                               ballot(least_magnitude == 0), warp_max(most_bits));
  return {{float_sum_of(all.at[0]), from_bits(max_of(all.at[1])), max_of(all.at[2]) != 0,
           max_of(all.at[3]) > format::sign_bit},
          row_sum + shuffle_xor(row_sum, 1)};
}

/// Of the block that this thread's row belongs to.
template <DType type>
LIBCOMET_DEVICE format::BlockMagnitudes sum_runs(Values<Bits<type>>& values) {
  const float huge = format::precision_of(type).huge;
  const auto sum_four = [&](Word column) {
    const auto four = values.four(column);
    const auto size = [&](Word i) {
      const float x = fabsf(widen<type>(four.at[i]));
      return x < huge ? x : 0;
    };
    return (size(0) + size(1)) + (size(2) + size(3));
  };
  const auto merged = [](const format::BlockMagnitudes& a, const format::BlockMagnitudes& b) {
    return format::BlockMagnitudes{a.sum + b.sum, format::least_non_zero(a.least_run, b.least_run)};
  };
  const auto run = [&](Word index) {
    const float sum = sum_four(index * format::run_size) + sum_four(index * format::run_size + 4);
    return format::BlockMagnitudes{sum, sum};
  };
  const format::BlockMagnitudes row = merged(merged(run(0), run(1)), merged(run(2), run(3)));
  return merged(row, {shuffle_xor(row.sum, 1), shuffle_xor(row.least_run, 1)});
}

}  // namespace comet::cuda
