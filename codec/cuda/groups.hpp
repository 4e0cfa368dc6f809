// Fixed-rate `bounded`. Four neighbouring lanes hold a group, and two of them a block.
//
// A warp takes the cheapest of three paths that serves all its groups. The ordinary path and the one for
// outliers work on two 16-bit values at a time. The last follows format/groups.hpp value by value, and is for
// non-finite or very large values, for signs that must be kept, and for encoding 16 bits. The ordinary
// path leaves it to the others to report a value that is larger than expected.
#pragma once

#include <cstdint>

#include "codec/cuda/extents.hpp"
#include "codec/cuda/watch.hpp"

namespace comet::cuda {

using format::GroupCoder;
using format::GroupHeader;
using format::Range;

template <DType type>
class Groups {
 public:
  using Value = Bits<type>;
  static constexpr DType watched_type = type;

  static LIBCOMET_DEVICE void encode(const Strip& strip, Values<Value>& values) {
    const GroupCoder& coder = strip.arguments.coder;
    const SourceRow<type> row(values);
    const Extent own = survey_row(row);
    const Extents extents = gather_extents(own);
    // In the row with the group's peak, the others' peak is the runner-up. A NaN shows in `own.high`.
    const bool odd =
        !(own.high < coder.huge) | format::may_need_escape(coder, extents.group, extents.others_peak);
    const bool unusual = format::splits_at_zero(coder, own.low) | (coder.step == 1);
    const bool unexpected = format::peak_of(own) > strip.arguments.watch.largest_expected;
    Pairs symbols;
    if (ballot(odd | unusual | unexpected) == 0) {
      symbols = encode_ordinary(strip, row, extents.block);
    } else if (ballot(unusual | !(own.high < format::infinity) | (own.low < format::lowest_low)) == 0) {
      symbols = encode_with_outliers(strip, row, own, extents, odd);
    } else {
      symbols = encode_any(strip, Row::read(values), own, extents, odd);
    }
    store_planes(symbols, strip.arguments.spec.width, strip.planes(Encoding::bounded));
  }

  static LIBCOMET_DEVICE void decode(const Strip& strip, Values<Value>& values) {
    const GroupCoder& coder = strip.arguments.coder;
    const auto words = load(reinterpret_cast<const Vector<Word, 2>*>(strip.word(lane_index() / 4 * 2)));
    const StoredRow stored(strip.planes(Encoding::bounded), strip.arguments.spec.width);
    const Range range = format::range_of({words.at[0], words.at[1]}, block_in_group());
    const bool splits = format::splits_at_zero(coder, range.low);
    if (ballot((range.escapes > 1) | splits | format::may_overflow(coder, range)) != 0)
      return decode_any(strip, stored.symbols(), range, values);
    Row row = decode_ordinary(strip, stored, range);
    if (range.escapes != 0) restore_outliers(coder, stored.symbols(), range, row);
    row.write(values);
  }

 private:
  using Row = FloatRow<type>;

  static LIBCOMET_DEVICE void store_word(const Strip& strip, Word word) {
    store_if(lane_index() % 2 == 0, strip.word(lane_index() / 2), word);
  }

  /// Returns this block's range.
  static LIBCOMET_DEVICE Range store_header(const Strip& strip, const GroupHeader& header) {
    store_word(strip, block_in_group() == 0 ? header.first : header.second);
    return format::range_of(header, block_in_group());
  }

  /// For a range with one step or more, which does not split at zero, and has at most a finite escape.
  template <bool has_escapes>
  static LIBCOMET_DEVICE Pairs quantise_row(const Strip& strip, const SourceRow<type>& row,
                                            const Range& range) {
    const Word step = strip.arguments.coder.step;
    const Word dither_mask = (step - 1) * both_halves;
    const Word escape_symbols = range.zeros * range.escapes * step * both_halves;
    const float escape = from_bits(range.escape);
    const format::RowDither dither = strip.dither();
    const format::Leveller leveller = format::skipping_leveller(range, step);
    Pairs symbols;
    LIBCOMET_UNROLL()
    for (Word i = 0; i < half_row; ++i) {
      const Word added = dither.of_pair(i) & dither_mask;
      if constexpr (Row::paired) {
        const Word levels =
            low_halves(leveller.lifted_level(row.at(2 * i)), leveller.lifted_level(row.at(2 * i + 1)));
        // A zero's level, or an escape's, may be anything: it is replaced before it can carry into a
        // neighbour's.
        Word replaced = levels & ~row.zeros.at[i];
        if constexpr (has_escapes)
          replaced = select_bits(equal_halves(row.words[i], narrow_pair<type>(escape, escape)),
                                 escape_symbols, replaced);
        symbols.at[i] = replaced + added;
      } else {
        const auto symbol = [&](float x, Word addend) {
          const Word regular = x == 0 ? 0 : leveller.lifted_level(x) + addend;
          return has_escapes && x == escape ? escape_symbols : regular;
        };
        symbols.at[i] = low_halves(symbol(row.at(2 * i), added), symbol(row.at(2 * i + 1), added >> 16));
      }
    }
    return symbols;
  }

  static LIBCOMET_DEVICE Pairs encode_ordinary(const Strip& strip, const SourceRow<type>& row,
                                               const Extent& block) {
    const GroupCoder& coder = strip.arguments.coder;
    const Word word = format::pack_range(block.low > block.high ? 0 : block.low, block.high, block.has_zero,
                                         block.has_zero ? coder.unit_scales[1] : coder.unit_scales[0]);
    store_word(strip, word);
    return quantise_row<false>(strip, row, format::ordinary_range(word));
  }

  /// For a group of finite values. `rest` is the group's extent without `outlier`.
  static LIBCOMET_DEVICE GroupHeader choose_header(const GroupCoder& coder, const Extent& block, bool odd,
                                                   float outlier, const Extent& rest) {
    const Word word = format::range_word(coder, block, 0);
    const Word other = shuffle_xor(word, 2);
    const GroupHeader ordinary = block_in_group() == 0 ? GroupHeader{word, other} : GroupHeader{other, word};
    const GroupHeader special = format::with_outlier(coder, ordinary, outlier, rest);
    return any_among<4>(odd) ? special : ordinary;
  }

  static LIBCOMET_DEVICE Pairs encode_with_outliers(const Strip& strip, const SourceRow<type>& row,
                                                    const Extent& own, const Extents& extents, bool odd) {
    report_largest<type>(strip.arguments.watch, format::peak_of(own));
    const float outlier = format::outlier_of(extents.group);
    const Extent rest = gather_group(survey_without(row, outlier), extents.block.has_zero);
    const GroupHeader header = choose_header(strip.arguments.coder, extents.block, odd, outlier, rest);
    return quantise_row<true>(strip, row, store_header(strip, header));
  }

  static LIBCOMET_DEVICE Pairs encode_any(const Strip& strip, const Row& row, const Extent& own,
                                          const Extents& extents, bool odd) {
    const GroupCoder& coder = strip.arguments.coder;
    report_largest<type>(strip.arguments.watch, format::peak_of(own));
    const bool finite = !any_among<4>(!(own.high < format::infinity && own.low > -format::infinity));
    const float outlier = finite ? format::outlier_of(extents.group) : format::infinity;
    const Extent rest = gather_group(survey_finite_without(row, outlier), own.has_zero);
    GroupHeader header = choose_header(coder, extents.block, odd, outlier, rest);
    if (ballot(!finite) != 0) {
      const Word kinds = non_finite_kinds(row);
      if (!finite) header = format::with_non_finite(coder, kinds, rest);
    }
    const Range range = store_header(strip, header);
    const format::Leveller leveller = format::leveller_of(range);
    const format::RowDither dither = strip.dither();
    return make_pairs([&](Word column) {
      return format::quantise(coder, range, leveller, dither.at(column), row.at(column));
    });
  }

  /// Leaves anything where a code is an escape's.
  static LIBCOMET_DEVICE Row decode_ordinary(const Strip& strip, const StoredRow& stored,
                                             const Range& range) {
    const GroupCoder& coder = strip.arguments.coder;
    const format::Restorer restorer = format::restorer_of(coder, range);
    const format::RowDither dither = strip.dither();
    const Word dither_mask = restorer.dither_mask * both_halves;
    const float first_level = from_bits(to_bits(format::rounder) + restorer.first_level);
    Row row = Row::rounded([&](Word column) {
      const Word levels = stored.symbols().at[column / 2] | (~dither.of_pair(column / 2) & dither_mask);
      const Word lifted = permute_bytes(levels, to_bits(format::rounder), column % 2 == 0 ? 0x7610 : 0x7632);
      return fmaf(from_bits(lifted) - first_level, restorer.unit, restorer.origin);
    });

    // Rounding keeps the order, so the limit may follow it.
    const Word kept = range.zeros != 0 ? stored.non_zero() : ~0U;
    LIBCOMET_UNROLL()
    for (Word i = 0; i < 4 * Row::quads; ++i) {
      Word& word = row.words[i];
      if constexpr (Row::paired) {
        word = greatest_halves<type>(word, narrow_pair<type>(restorer.least, restorer.least));
        // Each value's bit goes to the top of its byte, and from there over its half.
        word &= permute_bytes(kept << (7 - 2 * i % 8), kept << (6 - 2 * i % 8), 0xCC88 + i / 4 * 0x1111);
      } else {
        const float x = fmaxf(from_bits(word), restorer.least);
        word = (kept & 1U << i) != 0 ? to_bits(x) : 0;
      }
    }
    return row;
  }

  static LIBCOMET_DEVICE void restore_outliers(const GroupCoder& coder, const Pairs& symbols,
                                               const Range& range, Row& row) {
    const Word symbol = range.zeros * coder.step;
    const float escape = from_bits(range.escape);
    LIBCOMET_UNROLL()
    for (Word i = 0; i < 4 * Row::quads; ++i) {
      Word& word = row.words[i];
      if constexpr (Row::paired) {
        word = select_bits(equal_halves(symbols.at[i], symbol * both_halves),
                           narrow_pair<type>(escape, escape), word);
      } else if (symbols.half(i) == symbol) {
        word = range.escape;
      }
    }
  }

  /// A rolled loop, which keeps it from claiming more registers than the ordinary path needs.
  static LIBCOMET_DEVICE void decode_any(const Strip& strip, Pairs symbols, const Range& range,
                                         Values<Value>& values) {
    const GroupCoder& coder = strip.arguments.coder;
    const format::Restorer restorer = format::restorer_of(coder, range);
    const format::Split split = format::split_of(coder, range);
    const format::RowDither dither = strip.dither();
    LIBCOMET_UNROLL()
    for (Word i = 0; i < half_row; ++i) symbols.at[i] |= ~dither.of_pair(i) & (coder.step - 1) * both_halves;
    LIBCOMET_UNROLL(1)
    for (Word column = 0; column < row_size; column += 8) {
      LIBCOMET_UNROLL()
      for (Word start = 0; start < 8; start += 4) {
        Vector<float, 4> four;
        LIBCOMET_UNROLL()
        for (Word i = 0; i < 4; ++i) {
          const Word both = symbols.half(start + i);
          four.at[i] = format::dequantise(coder, range, restorer, split, ~both, both & (0 - coder.step));
        }
        set_rounded<type>(values, column + start, four);
      }
      LIBCOMET_UNROLL()
      for (Word i = 0; i + 4 < half_row; ++i) symbols.at[i] = symbols.at[i + 4];
    }
  }
};

}  // namespace comet::cuda
