#include "codec/host/bounded.hpp"

#include <algorithm>

#include "codec/host/quantisers.hpp"

namespace comet::host {

using format::from_bits;
using format::to_bits;

namespace {

/// Whether `format::within_bound` is sure to hold of every value of a dithered tile.
///
/// Half a step is under the bound by 2^-11 steps. With values within M steps of zero, centres are within
/// 1.3 M + 1, and all of float32's roundings add up to less than (6.3 M + 4) 2^-24 steps.
bool surely_within_bound(const Spec& spec, const Survey& survey, const format::Grid& grid) {
  constexpr float most_steps = 1024;
  return spec.type == DType::float32 && survey.nothing_huge && survey.largest < grid.limit &&
         survey.largest * grid.inverse <= most_steps;
}

}  // namespace

DitheredQuantiser::DitheredQuantiser(const Tile& tile) : tile_(tile) {
  plan_.coder.precision = format::precision_of(tile.spec.type);
  plan_.coder.keep_positive = tile.spec.keep_positive;
  plan_.key = format::tile_key(tile.spec.seed, tile.first);
  plan_.rows = format::divide_up(tile.count, row_size);
}

bool DitheredQuantiser::plan(const float* values) {
  BlockFloats block_sums;
  // A tile that keeps its signs is never centred.
  const Survey survey = tile_.kernels.survey(
      values, plan_.coder.precision.huge, plan_.coder.keep_positive ? nullptr : &block_sums, tile_.fetch(0));
  tile_.note_largest(survey.largest);
  plan_.upcoming = tile_.fetch(1);
  plan_.coder.mapping = format::choose_mapping(tile_.spec, survey);
  plan_.coder.zeros = survey.has_zero ? 1 : 0;
  if (by_channel()) {
    plan_by_channel(values, survey);
  } else if (by_block()) {
    plan_by_block(values, survey, block_sums);
  } else if (!plan_by_tile(survey, block_sums)) {
    return false;
  }
  place_centres();
  return true;
}

bool DitheredQuantiser::plan_by_tile(const Survey& survey, const BlockFloats& block_sums) {
  const format::Grid grid = format::tile_grid(tile_.spec, survey, tile_.count);
  if (!format::in_range(survey, tile_.count, grid.limit)) return false;
  scale_ = grid.step;
  tile_.kernels.share_grid(plan_.coder, grid, plan_.grids);
  plan_.surely_within_bound = surely_within_bound(tile_.spec, survey, grid);
  if (centred()) granule_ = tile_.kernels.choose_centres(survey, block_sums, grid.inverse, centre_codes_);
  return true;
}

void DitheredQuantiser::plan_by_block(const float* values, const Survey& survey,
                                      const BlockFloats& block_sums) {
  TileMagnitudes magnitudes;
  tile_.kernels.sum_runs(values, plan_.coder.precision.huge, magnitudes);
  tile_.kernels.choose_scales(magnitudes, block_scales_);
  scale_ = block_scales_.typical;
  make_grids();
  const format::Grid finest = format::block_grid(
      tile_.spec.bound, scale_, std::ranges::min(block_scales_.exponents), plan_.coder.precision);
  plan_.surely_within_bound = surely_within_bound(tile_.spec, survey, finest);
  if (centred())
    centre_codes_[0] = tile_.kernels.share_centre(tile_.spec.bound, block_sums, plan_.grids.inverses);
}

void DitheredQuantiser::plan_by_channel(const float* values, const Survey& survey) {
  scale_ = survey.largest;
  make_grids();
  if (!centred()) return;
  // Centres are in steps, and a block may span channels with different ones.
  Floats scaled;
  for (std::size_t i = 0; i < tile_size; ++i) scaled[i] = values[i] * grids_.inverses[i];
  BlockFloats block_sums;
  const Survey in_steps = tile_.kernels.survey(scaled.data(), format::max_steps, &block_sums, {});
  granule_ = tile_.kernels.choose_centres(in_steps, block_sums, 1, centre_codes_);
}

void DitheredQuantiser::make_grids() {
  if (by_block())
    return tile_.kernels.make_block_grids(plan_.coder, tile_.spec.bound, block_scales_, plan_.grids);
  spread_bounds(tile_, 0, grids_.bounds);
  tile_.kernels.make_grids(plan_.coder.precision, scale_, grids_);
}

void DitheredQuantiser::place_centres() {
  if (!centred()) return plan_.centres.fill(format::no_centre);
  if (!by_block()) return tile_.kernels.place_centres(centre_codes_, granule_, plan_.centres);
  plan_.centres.fill(
      format::lifted_centre(centre_codes_[0], format::shared_centre_granule(tile_.spec.bound)));
}

bool DitheredQuantiser::quantise(const float* values, Symbols& symbols) const {
  if (!by_channel()) return tile_.kernels.quantise(plan_, values, symbols);
  tile_.kernels.quantise_channels(plan_, grids_, values, symbols);
  return true;
}

void DitheredQuantiser::write(BitWriter& out) const {
  out.put(static_cast<std::uint32_t>(plan_.coder.mapping), format::mapping_bits);
  out.put(plan_.coder.zeros, 1);
  out.put(to_bits(scale_), 32);
  if (by_block()) tile_.kernels.write_field(block_scales_.exponents, format::scale_exponent_bits, out);
  if (!centred()) return;
  if (by_block()) return out.put(centre_codes_[0], format::centre_bits);
  out.put(to_bits(granule_) >> (32 - format::granule_bits), format::granule_bits);
  tile_.kernels.write_field(centre_codes_, format::centre_bits, out);
}

bool DitheredQuantiser::read(BitReader& in) {
  plan_.upcoming = tile_.fetch(0);
  plan_.coder.mapping = static_cast<format::Mapping>(in.get(format::mapping_bits));
  plan_.coder.zeros = in.get(1);
  scale_ = from_bits(in.get(32));
  if (plan_.coder.mapping > format::Mapping::mirrored || !format::is_scale(scale_)) return false;
  if (by_block()) {
    block_scales_.typical = scale_;
    tile_.kernels.read_field(in, format::scale_exponent_bits, block_scales_.exponents);
  }
  if (by_block() || by_channel()) {
    make_grids();
  } else {
    tile_.kernels.share_grid(plan_.coder, {.step = scale_}, plan_.grids);
  }
  if (centred() && by_block()) {
    centre_codes_[0] = in.get(format::centre_bits);
  } else if (centred()) {
    granule_ = from_bits(in.get(format::granule_bits) << (32 - format::granule_bits));
    if (!format::is_scale(granule_)) return false;
    tile_.kernels.read_field(in, format::centre_bits, centre_codes_);
  }
  place_centres();
  return true;
}

void DitheredQuantiser::dequantise(const Symbols& symbols, float* values) const {
  if (by_channel()) return tile_.kernels.dequantise_channels(plan_, grids_, symbols, values);
  tile_.kernels.dequantise(plan_, symbols, values);
}

bool LorenzoQuantiser::plan(const float* values) {
  const Survey survey =
      tile_.kernels.survey(values, format::precision_of(tile_.spec.type).huge, nullptr, tile_.fetch(0));
  tile_.note_largest(survey.largest);
  grid_ = format::tile_grid(tile_.spec, survey, tile_.count);
  has_zero_ = survey.has_zero;
  return format::in_range(survey, tile_.count, grid_.limit);
}

bool LorenzoQuantiser::quantise(const float* values, Symbols& symbols) const {
  tile_.kernels.quantise_nearest(tile_.spec, grid_, values, symbols);
  return true;
}

void LorenzoQuantiser::predict(Symbols& symbols) const {
  tile_.kernels.predict(symbols, format::lorenzo_stride(tile_.spec));
}

void LorenzoQuantiser::write(BitWriter& out) const { out.put(to_bits(grid_.step), 32); }

bool LorenzoQuantiser::read(BitReader& in) {
  grid_.step = from_bits(in.get(32));
  return format::is_scale(grid_.step);
}

void LorenzoQuantiser::dequantise(Symbols& symbols, float* values) const {
  tile_.kernels.accumulate(symbols, format::lorenzo_stride(tile_.spec));
  tile_.kernels.dequantise_nearest(tile_.spec, grid_.step, symbols, values);
}

}  // namespace comet::host
