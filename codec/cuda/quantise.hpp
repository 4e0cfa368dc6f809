// The lossy encodings, up to their symbols. Each writes its parameters, as its twin in codec/host does.
#pragma once

#include <cstdint>

#include "codec/cuda/patches.hpp"
#include "codec/cuda/positions.hpp"
#include "codec/cuda/survey.hpp"
#include "codec/cuda/watch.hpp"
#include "codec/cuda/write_symbols.hpp"
#include "codec/format/fixed_width.hpp"
#include "codec/format/pointwise.hpp"

namespace comet::cuda {

template <DType type>
class Quantiser {
 public:
  LIBCOMET_DEVICE Quantiser(const Tile& tile, Block& block, Values<Bits<type>>& values, CodedWriter& out)
      : tile_(tile), spec_(tile.spec), block_(block), values_(values), out_(out) {}

  /// False if the tile is better kept exactly.
  LIBCOMET_DEVICE bool write() {
    if (!quantise()) return false;
    const Word places = symbols_.may_have_patches() ? patch_places() : 0;
    const auto patches = find_patches(block_, values_, places);
    if (patches.kind == PatchKind::listed && patches.list.counts.total > format::max_listed_patches)
      return false;
    if (places != 0) symbols_.clear(places);
    write_patches(block_, out_, patches);
    if (spec_.encoding == Encoding::bounded && spec_.lorenzo) predict();
    write_symbols(tile_, block_, out_, symbols_, packing_);
    return true;
  }

 private:
  using Mapping = format::Mapping;

  static LIBCOMET_DEVICE format::Precision precision() { return format::precision_of(type); }
  [[nodiscard]] LIBCOMET_DEVICE bool by_block() const { return spec_.bound_kind == BoundKind::by_block; }

  /// `function(column, x)` gives each symbol.
  template <Pace pace, class Function>
  LIBCOMET_DEVICE void each(Function function) {
    symbols_ = quantise_row<pace>(
        values_, [&](Word column, Bits<type> bits) { return function(column, widen<type>(bits)); });
  }

  LIBCOMET_DEVICE Word patch_places() {
    return ~symbols_.differing_from(format::patch_symbol) & tile_.valid();
  }

  LIBCOMET_DEVICE bool quantise() {
    if (spec_.encoding == Encoding::pointwise) return quantise_pointwise();
    if (spec_.encoding == Encoding::minifloat) return quantise_minifloat();
    const TileSurvey found = survey<Pace::unrolled>(block_, values_, precision().huge,
                                                    [](Word, Bits<type> bits) { return widen<type>(bits); });
    if (spec_.encoding != Encoding::bounded) return quantise_auto(found);
    if (thread_index() == 0) report_largest<type>(*tile_.watch, found.largest);
    packing_ = format::rice_packing(found.has_zero);
    const format::Dithered coder{precision(), format::choose_mapping(spec_, found), spec_.keep_positive,
                                 found.has_zero ? 1U : 0U};
    if (!spec_.channels.bounds.empty()) return quantise_channels(coder, found);

    format::Grid grid{};
    if (by_block()) {
      grid = write_block_scales(coder);
    } else {
      grid = format::tile_grid(spec_, found, tile_.count);
      if (!format::in_range(found, tile_.count, grid.limit)) return false;
      if (spec_.lorenzo) return quantise_nearest(grid);
      write_dithered(coder, grid.step);
    }
    if (coder.mapping == Mapping::centred) return quantise_centred(coder, grid, found);
    return coder.mapping == Mapping::one_sided ? quantise_one_sided(coder, grid)
                                               : quantise_mirrored(coder, grid);
  }

  /// Returns this thread's grid.
  LIBCOMET_DEVICE format::Grid write_block_scales(const format::Dithered& coder) {
    const format::BlockMagnitudes own = sum_runs<type>(values_);
    const bool counts = lane_index() % 2 == 0 && !format::is_zero(own.sum);
    const auto all =
        block_.share(warp_sum(counts ? format::block_logarithm(own.sum) : 0), count_ones(ballot(counts)));
    const float typical = format::typical_scale(sum_of(all.at[0]), sum_of(all.at[1]));
    const Word exponent = format::scale_exponent(typical, own.least_run);
    write_dithered(coder, typical);
    write_field(block_, out_, exponent, 2, format::tile_blocks, format::scale_exponent_bits);
    return format::block_grid(spec_.bound, typical, exponent, precision());
  }

  LIBCOMET_DEVICE float write_shared_centre(const TileSurvey& found, float inverse) {
    const float share = format::centre_share(spec_.bound, found.block_sum, inverse);
    const Word code =
        format::shared_centre_code(spec_.bound, float_sum_of(block_.share(warp_float_sum(share, 2)).at[0]));
    out_.put(code, format::centre_bits);
    return format::lifted_centre(code, format::shared_centre_granule(spec_.bound));
  }

  LIBCOMET_DEVICE void write_dithered(const format::Dithered& coder, float scale) {
    out_.put(static_cast<Word>(coder.mapping) | coder.zeros << format::mapping_bits,
             format::mapping_bits + 1);
    out_.put(to_bits(scale), 32);
  }

  /// Returns this thread's.
  LIBCOMET_DEVICE float write_centres(const TileSurvey& found, float inverse) {
    const float mean = format::block_mean(found.block_sum, inverse);
    const auto sums = block_.share(warp_float_sum(mean, 2), warp_float_sum(mean * mean, 2));
    const format::Centring centring =
        format::choose_centring(found, inverse, float_sum_of(sums.at[0]), float_sum_of(sums.at[1]));
    const Word code = format::centre_code(centring, mean);
    out_.put(to_bits(centring.granule) >> (32 - format::granule_bits), format::granule_bits);
    write_field(block_, out_, code, 2, format::tile_blocks, format::centre_bits);
    return format::lifted_centre(code, centring.granule);
  }

  template <Mapping mapping, Pace pace>
  LIBCOMET_DEVICE bool quantise_dithered(const format::Dithered& coder, const format::Grid& grid,
                                         float centre) {
    const Dither dither(tile_);
    each<pace>([&](Word column, float x) {
      return format::quantise<mapping>(coder, grid, centre, dither.at(column), x);
    });
    return true;
  }

  LIBCOMET_DEVICE bool quantise_centred(const format::Dithered& coder, const format::Grid& grid,
                                        const TileSurvey& found) {
    const float centre =
        by_block() ? write_shared_centre(found, grid.inverse) : write_centres(found, grid.inverse);
    return quantise_dithered<Mapping::centred, Pace::unrolled>(coder, grid, centre);
  }
  LIBCOMET_DEVICE bool quantise_one_sided(const format::Dithered& coder, const format::Grid& grid) {
    return quantise_dithered<Mapping::one_sided, Pace::unrolled>(coder, grid, format::no_centre);
  }
  LIBCOMET_DEVICE bool quantise_mirrored(const format::Dithered& coder, const format::Grid& grid) {
    return quantise_dithered<Mapping::mirrored, Pace::rolled>(coder, grid, format::no_centre);
  }

  LIBCOMET_DEVICE bool quantise_channels(const format::Dithered& coder, const TileSurvey& found) {
    const Runs runs(tile_);
    const auto grid_at = [&](Word column) {
      return format::make_grid(runs.bound_at(column), found.largest, precision());
    };
    write_dithered(coder, found.largest);
    float centre = format::no_centre;
    if (coder.mapping == Mapping::centred) {
      const auto in_steps = [&](Word column, Bits<type> bits) {
        return widen<type>(bits) * grid_at(column).inverse;
      };
      centre = write_centres(survey<Pace::rolled>(block_, values_, format::max_steps, in_steps), 1);
    }
    const Dither dither(tile_);
    each<Pace::rolled>([&](Word column, float x) {
      const format::Grid grid = grid_at(column);
      const Word random = dither.at(column);
      if (coder.mapping == Mapping::centred)
        return format::quantise<Mapping::centred>(coder, grid, centre, random, x);
      return coder.mapping == Mapping::one_sided
                 ? format::quantise<Mapping::one_sided>(coder, grid, centre, random, x)
                 : format::quantise<Mapping::mirrored>(coder, grid, centre, random, x);
    });
    return true;
  }

  LIBCOMET_DEVICE bool quantise_nearest(const format::Grid& grid) {
    out_.put(to_bits(grid.step), 32);
    each<Pace::rolled>(
        [&](Word, float x) { return format::quantise_nearest(x, grid, spec_.keep_positive, precision()); });
    return true;
  }

  LIBCOMET_DEVICE void predict() {
    constexpr Word points = 2 * header_words;
    auto& memory = out_.memory();
    for_each_four<Pace::rolled>(symbols_, [&](Word column, const Quad& four) {
      LIBCOMET_UNROLL()
      for (Word i = 0; i < 4; ++i) {
        memory.set(points + point_place(index_in_tile(column) + i),
                   static_cast<std::uint16_t>(format::unzigzag(four.at[i])));
      }
    });
    barrier();
    // Indices before the tile wrap around to past it.
    const auto point = [&](Word index) -> Word {
      return index < tile_size ? memory.template get<std::uint16_t>(points + point_place(index)) : 0;
    };
    const auto down = [&](Word index) { return point(index) - point(index - format::lorenzo_stride(spec_)); };
    symbols_ = make_symbols<Pace::rolled>([&](Word column) {
      Quad residuals;
      LIBCOMET_UNROLL()
      for (Word i = 0; i < 4; ++i) {
        const Word index = index_in_tile(column) + i;
        residuals.at[i] = format::zigzag(format::sign_extend(down(index) - down(index - 1)));
      }
      return residuals;
    });
  }

  LIBCOMET_DEVICE bool quantise_pointwise() {
    format::Pointwise coder = format::make_pointwise(spec_);
    Word sum = 0;
    Word count = 0;
    Word signs = 0;
    const Word zeros = values_.mark([&](Bits<type> bits) {
      const float x = widen<type>(bits);
      if (format::is_codable(coder, x)) {
        sum += format::coarse_logarithm(x);
        count += 1;
        signs |= to_bits(x);
      }
      return format::is_zero(x);
    });
    const auto all = block_.share(warp_sum(sum), warp_sum(count), warp_max(signs), warp_max(zeros));
    coder.centre = format::pointwise_centre(coder, sum_of(all.at[0]), sum_of(all.at[1]));
    coder.signs = max_of(all.at[2]) >> 31;
    packing_ = format::rice_packing(max_of(all.at[3]) != 0);
    out_.put(coder.signs | coder.centre << 1, 32);
    const Dither dither(tile_);
    each<Pace::rolled>([&](Word column, float x) { return format::quantise(coder, dither.at(column), x); });
    return true;
  }

  /// Leaves the bits of each run's largest magnitude at the start of the body. A row meets at most two runs.
  LIBCOMET_DEVICE void find_maxima(const Runs& runs) {
    auto& memory = out_.memory();
    memory.set(header_words + thread_index(), 0U);
    if (thread_index() == 0) memory.set(header_words + block_threads, 0U);
    barrier();
    const Word run = runs.run_of(index_in_tile(0));
    Word own = 0;
    Word next = 0;
    LIBCOMET_UNROLL(1)
    for (Word column = 0; column < row_size; column += 4) {
      const auto four = values_.four(column);
      LIBCOMET_UNROLL()
      for (Word i = 0; i < 4; ++i) {
        const Word size =
            format::magnitude_bits(format::unless_huge(widen<type>(four.at[i]), precision().huge));
        const bool in_own = runs.run_of(index_in_tile(column + i)) == run;
        own = greater(own, in_own ? size : 0);
        next = greater(next, in_own ? 0 : size);
      }
    }
    shared_max(memory.address(header_words + run), own);
    if (next != 0) shared_max(memory.address(header_words + run + 1), next);
    barrier();
  }

  LIBCOMET_DEVICE bool quantise_auto(const TileSurvey& found) {
    const format::AutoQuant coder{precision(), spec_.keep_positive, found.has_negative ? 1U : 0U};
    const float tile_bound = format::tile_bound(spec_, found, tile_.count);
    packing_ = format::autoquant_packing(spec_);
    out_.put(coder.signs | format::magnitude_bits(tile_bound) << 1, 32);

    const Runs runs(tile_);
    const bool by_run = format::has_runs(spec_);
    if (by_run) find_maxima(runs);
    const auto code_of = [&](Word run) {
      return format::maximum_code(by_run ? from_bits(out_.memory().get(header_words + run)) : found.largest);
    };
    const Word codes = by_run ? runs.run_of(tile_size - 1) + 1 : 1;
    LIBCOMET_UNROLL(1)
    for (Word run = thread_index(); run < codes; run += block_threads) {
      out_.put_own(run * format::maximum_bits, code_of(run));
    }
    out_.skip(codes * format::maximum_bits);
    each<Pace::rolled>([&](Word column, float x) {
      const Word run = runs.run_of(index_in_tile(column));
      const float bound = spec_.channels.bounds.empty() ? tile_bound : runs.bound_of(run);
      return format::quantise(coder, format::from_bfloat16(code_of(run)), bound, x);
    });
    return true;
  }

  LIBCOMET_DEVICE bool quantise_minifloat() {
    const format::NarrowFloat coder = format::make_narrow_float(spec_);
    packing_ = format::narrow_float_packing(coder);
    each<Pace::rolled>([&](Word, float x) { return format::quantise(coder, x); });
    return true;
  }

  const Tile& tile_;
  const Spec& spec_;
  Block& block_;
  Values<Bits<type>>& values_;
  CodedWriter& out_;
  Symbols symbols_;
  format::Packing packing_;
};

}  // namespace comet::cuda
