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
  Survey survey = tile_.kernels.survey(values, plan_.coder.precision.huge,
                                       plan_.coder.keep_positive ? nullptr : &block_sums, tile_.fetch(0));
  plan_.upcoming = tile_.fetch(1);
  plan_.coder.mapping = format::choose_mapping(tile_.spec, survey);
  plan_.coder.zeros = survey.has_zero ? 1 : 0;
  if (by_channel()) {
    reach_ = survey.largest;
    make_grids();
    if (centred()) {
      // Centres are in steps, and a block may span channels with different ones.
      Floats scaled;
      for (std::size_t i = 0; i < tile_size; ++i) scaled[i] = values[i] * grids_.inverses[i];
      survey = tile_.kernels.survey(scaled.data(), format::max_steps, &block_sums, {});
      granule_ = tile_.kernels.choose_centres(survey, block_sums, 1, centre_codes_);
    }
  } else {
    plan_.grid = format::tile_grid(tile_.spec, survey, tile_.count);
    if (!format::in_range(survey, tile_.count, plan_.grid.limit)) return false;
    plan_.surely_within_bound = surely_within_bound(tile_.spec, survey, plan_.grid);
    if (centred())
      granule_ = tile_.kernels.choose_centres(survey, block_sums, plan_.grid.inverse, centre_codes_);
  }
  place_centres();
  return true;
}

void DitheredQuantiser::make_grids() {
  spread_bounds(tile_, 0, grids_.bounds);
  tile_.kernels.make_grids(plan_.coder.precision, reach_, grids_);
}

void DitheredQuantiser::place_centres() {
  if (!centred()) return plan_.centres.fill(format::no_centre);
  tile_.kernels.place_centres(centre_codes_, granule_, plan_.centres);
}

bool DitheredQuantiser::quantise(const float* values, Symbols& symbols) const {
  if (!by_channel()) return tile_.kernels.quantise(plan_, values, symbols);
  tile_.kernels.quantise_channels(plan_, grids_, values, symbols);
  return true;
}

void DitheredQuantiser::write(BitWriter& out) const {
  out.put(static_cast<std::uint32_t>(plan_.coder.mapping), format::mapping_bits);
  out.put(plan_.coder.zeros, 1);
  out.put(to_bits(by_channel() ? reach_ : plan_.grid.step), 32);
  if (!centred()) return;
  out.put(to_bits(granule_) >> (32 - format::granule_bits), format::granule_bits);
  tile_.kernels.write_field(centre_codes_, format::centre_bits, out);
}

bool DitheredQuantiser::read(BitReader& in) {
  plan_.upcoming = tile_.fetch(0);
  plan_.coder.mapping = static_cast<format::Mapping>(in.get(format::mapping_bits));
  plan_.coder.zeros = in.get(1);
  const float scale = from_bits(in.get(32));
  if (plan_.coder.mapping > format::Mapping::mirrored || !format::is_scale(scale)) return false;
  if (by_channel()) {
    reach_ = scale;
    make_grids();
  } else {
    plan_.grid.step = scale;
  }
  if (centred()) {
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
