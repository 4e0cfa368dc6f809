// The lossy encodings, from their symbols back to values.
#pragma once

#include <cstdint>

#include "codec/cuda/patches.hpp"
#include "codec/cuda/positions.hpp"
#include "codec/cuda/read_symbols.hpp"
#include "codec/format/block_scales.hpp"
#include "codec/format/bounded.hpp"
#include "codec/format/fixed_width.hpp"
#include "codec/format/pointwise.hpp"

namespace comet::cuda {

template <DType type>
class Dequantiser {
 public:
  LIBCOMET_DEVICE Dequantiser(const Tile& tile, Block& block, Values<Bits<type>>& values,
                              SymbolMemory& memory)
      : tile_(tile), spec_(tile.spec), block_(block), values_(values), memory_(memory) {}

  /// Writes this thread's row, and leaves the patches to the caller.
  [[nodiscard]] LIBCOMET_DEVICE bool read(Reader& in, Patches<Bits<type>>& patches) {
    const Reader parameters = in;
    if (!read_parameters(in) || !read_patches(block_, in, patches)) return false;
    if (!read_symbols(tile_, block_, in, memory_, symbols_)) return false;
    if (spec_.encoding == Encoding::pointwise) return dequantise_pointwise();
    if (spec_.encoding == Encoding::minifloat) return dequantise_minifloat();
    if (spec_.encoding != Encoding::bounded) return dequantise_auto(parameters);
    if (spec_.lorenzo) return dequantise_nearest();
    const format::Dithered coder{precision(), mapping(), spec_.keep_positive, flags_ >> format::mapping_bits};
    if (!spec_.channels.bounds.empty()) return dequantise_channels(coder);
    if (coder.mapping == Mapping::centred) return dequantise_centred(coder);
    return coder.mapping == Mapping::one_sided ? dequantise_one_sided(coder) : dequantise_mirrored(coder);
  }

 private:
  using Mapping = format::Mapping;

  static LIBCOMET_DEVICE format::Precision precision() { return format::precision_of(type); }
  [[nodiscard]] LIBCOMET_DEVICE Mapping mapping() const {
    return static_cast<Mapping>(flags_ & low_bits(format::mapping_bits));
  }

  template <Pace pace, class Function>
  LIBCOMET_DEVICE bool each(Function function) {
    dequantise_row<pace, type>(symbols_, values_, function);
    return true;
  }

  LIBCOMET_DEVICE void skip_maxima(Reader& in) {
    in.skip((format::has_runs(spec_) ? Runs(tile_).run_of(tile_size - 1) + 1 : 1) * format::maximum_bits);
  }

  LIBCOMET_DEVICE bool read_centres(Reader& in) {
    const float granule = from_bits(in.get(format::granule_bits) << (32 - format::granule_bits));
    centre_ = format::lifted_centre(read_field(in, 2, format::tile_blocks, format::centre_bits), granule);
    return format::is_scale(granule);
  }

  /// Turns the tile's typical scale into this thread's step.
  LIBCOMET_DEVICE bool read_block_scales(Reader& in) {
    const Word exponent = read_field(in, 2, format::tile_blocks, format::scale_exponent_bits);
    scale_ = to_bits(format::block_grid(spec_.bound, from_bits(scale_), exponent, precision()).step);
    if (mapping() == Mapping::centred)
      centre_ =
          format::lifted_centre(in.get(format::centre_bits), format::shared_centre_granule(spec_.bound));
    return true;
  }

  LIBCOMET_DEVICE bool read_parameters(Reader& in) {
    if (spec_.encoding == Encoding::minifloat) return true;
    const bool bounded = spec_.encoding == Encoding::bounded;
    if (bounded && !spec_.lorenzo) flags_ = in.get(format::mapping_bits + 1);
    scale_ = in.get(32);
    if (!bounded) {
      if (spec_.encoding != Encoding::pointwise) skip_maxima(in);
      return true;
    }
    if (mapping() > Mapping::mirrored || !format::is_scale(from_bits(scale_))) return false;
    if (spec_.bound_kind == BoundKind::by_block) return read_block_scales(in);
    return spec_.lorenzo || mapping() != Mapping::centred || read_centres(in);
  }

  template <Mapping mapping, Pace pace>
  LIBCOMET_DEVICE bool dequantise_dithered(const format::Dithered& coder) {
    const Dither dither(tile_);
    return each<pace>([&](Word column, Word symbol) {
      return format::dequantise<mapping>(coder, from_bits(scale_), centre_, dither.at(column), symbol);
    });
  }

  LIBCOMET_DEVICE bool dequantise_centred(const format::Dithered& coder) {
    return dequantise_dithered<Mapping::centred, Pace::unrolled>(coder);
  }
  LIBCOMET_DEVICE bool dequantise_one_sided(const format::Dithered& coder) {
    return dequantise_dithered<Mapping::one_sided, Pace::unrolled>(coder);
  }
  LIBCOMET_DEVICE bool dequantise_mirrored(const format::Dithered& coder) {
    return dequantise_dithered<Mapping::mirrored, Pace::rolled>(coder);
  }

  LIBCOMET_DEVICE bool dequantise_channels(const format::Dithered& coder) {
    const Runs runs(tile_);
    const Dither dither(tile_);
    return each<Pace::rolled>([&](Word column, Word symbol) {
      const float step = format::make_grid(runs.bound_at(column), from_bits(scale_), precision()).step;
      const Word random = dither.at(column);
      if (coder.mapping == Mapping::centred)
        return format::dequantise<Mapping::centred>(coder, step, centre_, random, symbol);
      return coder.mapping == Mapping::one_sided
                 ? format::dequantise<Mapping::one_sided>(coder, step, centre_, random, symbol)
                 : format::dequantise<Mapping::mirrored>(coder, step, centre_, random, symbol);
    });
  }

  /// Sums along the tile, then down its columns.
  LIBCOMET_DEVICE void undo_prediction() {
    Word sum = 0;
    LIBCOMET_UNROLL()
    for (Word column = 0; column < row_size; ++column) sum += format::unzigzag(symbols_.at(column));
    sum = block_.scan(sum).before;
    LIBCOMET_UNROLL()
    for (Word column = 0; column < row_size; ++column) {
      sum += format::unzigzag(symbols_.at(column));
      memory_.set(point_place(index_in_tile(0)) + column, static_cast<std::uint16_t>(sum));
    }
    barrier();
    const Word stride = format::lorenzo_stride(spec_);
    LIBCOMET_UNROLL(1)
    for (Word top = thread_index(); top < stride && stride < tile_size; top += block_threads) {
      Word above = 0;
      LIBCOMET_UNROLL(1)
      for (Word index = top; index < tile_size; index += stride) {
        above += memory_.template get<std::uint16_t>(point_place(index));
        memory_.set(point_place(index), static_cast<std::uint16_t>(above));
      }
    }
    barrier();
  }

  LIBCOMET_DEVICE bool dequantise_nearest() {
    undo_prediction();
    return each<Pace::rolled>([&](Word column, Word) {
      const Word point = memory_.template get<std::uint16_t>(point_place(index_in_tile(0)) + column);
      return format::dequantise_nearest(format::sign_extend(point), from_bits(scale_), spec_.keep_positive,
                                        precision());
    });
  }

  LIBCOMET_DEVICE bool dequantise_pointwise() {
    format::Pointwise coder = format::make_pointwise(spec_);
    coder.signs = scale_ & 1;
    coder.centre = scale_ >> 1;
    const Dither dither(tile_);
    return each<Pace::rolled>(
        [&](Word column, Word symbol) { return format::dequantise(coder, dither.at(column), symbol); });
  }

  LIBCOMET_DEVICE bool dequantise_auto(const Reader& parameters) {
    const format::AutoQuant coder{precision(), spec_.keep_positive, scale_ & 1};
    const Runs runs(tile_);
    const bool by_run = format::has_runs(spec_);
    // A row meets at most two runs that have maxima.
    const Word first = by_run ? runs.run_of(index_in_tile(0)) : 0;
    const Word codes = parameters.peek(32 + first * format::maximum_bits);
    return each<Pace::rolled>([&](Word column, Word symbol) {
      const Word run = runs.run_of(index_in_tile(column));
      const Word code =
          (by_run && run != first ? codes >> format::maximum_bits : codes) & low_bits(format::maximum_bits);
      const float bound = spec_.channels.bounds.empty() ? from_bits(scale_ >> 1) : runs.bound_of(run);
      return format::dequantise(coder, format::from_bfloat16(code), bound, symbol);
    });
  }

  LIBCOMET_DEVICE bool dequantise_minifloat() {
    const format::NarrowFloat coder = format::make_narrow_float(spec_);
    return each<Pace::rolled>([&](Word, Word symbol) { return format::dequantise(coder, symbol); });
  }

  const Tile& tile_;
  const Spec& spec_;
  Block& block_;
  Values<Bits<type>>& values_;
  SymbolMemory& memory_;
  Symbols symbols_;
  Word flags_ = 0;  ///< Of the dithered quantiser: its mapping, and whether it has zeros.
  Word scale_ = 0;  ///< The word of parameters that every quantiser but the minifloats has.
  float centre_ = format::no_centre;
};

}  // namespace comet::cuda
