#include "policy/auto.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

namespace comet {
namespace {

// The budget that the limits below are stated for. Bounds scale with the root of any other.
constexpr double usual_budget = 0.02;
// Below this a bound saves too little to be worth any noise.
constexpr double lowest_bound = 0x1p-14;
// Sensitivity is measured near the current bound, and says less about bounds far above it.
constexpr double usual_loosening = 2;
// One that started cautious may still grow further, up to this factor, while its noise would stay within a
// slight share of its part of the budget. The early steps would otherwise set the job's peak of memory.
constexpr double most_loosening = 8;
constexpr double slight_share = 1.0 / 8;
// How many budgets' worth of noise one weight matrix may get, against its own variance.
constexpr double matrix_allowance = 3.5;
constexpr std::uint64_t smallest_matrix = 1024;
// A gradient with less than this share of all variance is rounding error, and has no scale to protect.
constexpr double negligible_variance = 1e-7;
// An estimate of noise is itself noisy, so the budget counts as passed only by this factor.
constexpr double over_budget_factor = 1.5;
// Past this share of the variance, a place's noise says little about a safe bound: the variance includes it,
// and it may have saturated. The place is measured again at a lower bound, and stored far finer until then.
constexpr double swamping_share = 0.25;
constexpr double swamping_margin = 256;
// Batch norm's error is in proportion to its scale's gradient, which differs widely from batch to batch.
constexpr double batch_norm_swing = 1.3;
// Samples for which a matrix's expected load is kept: models may take turns.
constexpr std::uint64_t remembered_samples = 8;

// What a value that is stored costs at the least, beside its place in a mask: its bits, and those that its
// share of the budget would save elsewhere.
constexpr double least_bits = 1.5, bits_of_share = 0.5 / std::numbers::ln2;
// A recipe takes longer than decoding, so it has to save this many bits a value.
constexpr double least_gain = 0.25;

struct Limits {
  double first;    ///< Before any sample.
  double highest;  ///< Whatever samples say: sensitivity can grow between them.
};

Limits limits_of(Role role) {
  switch (role) {
    case Role::convolution:
      return {0.2, 1};
    case Role::linear:  // Its sensitivity swings severalfold from one step to the next.
      return {0.2, 0.5};
    case Role::batch_norm:
      return {0.25, 1.25};
    case Role::product:
    case Role::layer_norm:
    case Role::smooth:
      return {0.125, 0.5};
    case Role::attention:  // Pretrained queries and keys bear little more than the first bound.
      return {1.0 / 64, 1.0 / 8};
    // No probe can run a checkpointed region again, so these two are fixed.
    case Role::checkpoint:
      return {1.0 / 128, 1.0 / 128};
    case Role::checkpoint_kinked:  // Each value that crosses a kink has a wholly wrong slope.
      return {1.0 / 2048, 1.0 / 2048};
    default:
      return {1.0 / 64, 1.0 / 8};
  }
}

/// What doubling a relative bound saves on each value: a bit while it is fine, and ever less as it coarsens.
double bits_saved_by_doubling(double bound) { return 1 / (1 + 1.2 * bound); }

/// The factor by which a bound may grow. A place's part of the budget goes by its number of values.
double loosening_for(double noise, double part_of_budget) {
  // Behind a gate or a layer that starts at zero there is no noise yet, which says nothing of later steps.
  if (!(noise > 0)) return usual_loosening;
  return std::clamp(std::sqrt(slight_share * part_of_budget / noise), usual_loosening, most_loosening);
}

Claim claim_of(const ProbedPlace& probe, double reach) {
  const Ladder ladder = probe.ladder;
  const double highest = std::min(probe.highest_bound, reach);
  return {std::max(probe.values, 1.0) * (ladder.empty() ? bits_saved_by_doubling(probe.bound) : 1),
          std::min(lowest_bound, highest), highest, ladder};
}

std::optional<double> variance_of(const ParameterSample& parameter) {
  const auto& split = parameter.split_variance;
  const auto& consecutive = parameter.consecutive_variance;
  if (split && consecutive) return std::min(*split, *consecutive);
  return split ? split : consecutive;
}

/// The lower of two sums. A sum of the lower estimates would come out too low, since each is noisy.
double total_variance(std::span<const ParameterSample> parameters) {
  double split = 0;
  double consecutive = 0;
  for (const ParameterSample& parameter : parameters) {
    const double either = variance_of(parameter).value_or(0);
    split += parameter.split_variance.value_or(either);
    consecutive += parameter.consecutive_variance.value_or(either);
  }
  return std::min(split, consecutive);
}

/// The share of each variance that is believed. On average the gradient's energy exceeds its variance. If it
/// does not, one of the two is off, as after an outsized batch, and their geometric mean is taken.
double trusted_share_of_variance(std::span<const ParameterSample> parameters) {
  double energy = 0;
  for (const ParameterSample& parameter : parameters) energy += parameter.energy.value_or(INFINITY);
  const double variance = total_variance(parameters);
  // Where two uses of one weight cancel, the variance of each is far more than the whole gradient.
  return energy < variance ? std::min(std::sqrt(energy / variance), 2 * energy / variance) : 1;
}

/// One batch can be off by a factor of two. So a load above what the last sample expected is believed, and
/// one below it is raised to their geometric mean. Returns the factor that does so.
double smoothing_factor(double measured_load, double expected_load) {
  return measured_load > 0 && measured_load < expected_load ? std::sqrt(expected_load / measured_load) : 1;
}

void scale_shares(Budget& budget, double factor) {
  for (auto& [claim, share] : budget) share *= factor;
}

}  // namespace

/// A sample's places, numbered as claims.
struct Auto::Probes {
  Probes(const Auto& method, const Sample& sample, double gradient_variance)
      : variance(gradient_variance), sensitivities(sample.places.size()) {
    for (const auto& [place, probe] : sample.places) {
      claim_of_place[place] = bounds.size();
      bounds.push_back(probe.bound);
      swings.push_back(probe.swing);
    }
    for (const ParameterSample& parameter : sample.parameters) {
      if (!variance_of(parameter)) continue;
      for (const auto& [place, noise] : parameter.noise) {
        const std::size_t claim = claim_of_place.at(place);
        sensitivities[claim] += at_unit_bound(claim, noise) / variance;
      }
    }
    for (const auto& [place, probe] : sample.places) all_values += std::max(probe.values, 1.0);
    for (const auto& [place, probe] : sample.places) {
      const double noise = sensitivities[claim_of_place.at(place)] * probe.bound * probe.bound;
      const double loosening = probe.starts_cautious
                                   ? loosening_for(noise, method.budget_ * probe.values / all_values)
                                   : usual_loosening;
      claims.push_back(claim_of(probe, method.reach_of(sample, place, loosening)));
    }
  }

  /// What the noise that was measured for `claim` would be at a bound of 1.
  [[nodiscard]] double at_unit_bound(std::size_t claim, double noise) const {
    return noise / (bounds[claim] * bounds[claim]);
  }

  double variance;  ///< Of the whole gradient, between batches.
  double all_values = 0;
  std::map<PlaceId, std::size_t> claim_of_place;
  std::vector<Claim> claims;
  std::vector<double> bounds, swings, sensitivities;
};

struct Auto::MatrixBudget {
  std::uint64_t parameter = 0;
  Budget budget;
  double smoothing = 1;  ///< The factor by which its measured shares were raised.
};

Needs Auto::needs() const { return {.noise = true, .growth = 2.5, .longest_interval = 1000}; }

Proposal Auto::propose(const Request& request) const {
  const double scale = std::sqrt(budget_ / usual_budget);
  Limits limits{INFINITY, INFINITY};
  double swing = 1;
  bool pointwise = false;
  bool unknown = false;
  bool starts_cautious = true;
  for (const Reader& reader : request.readers) {
    const Limits own = limits_of(reader.role);
    limits = {std::min(limits.first, own.first * scale), std::min(limits.highest, own.highest * scale)};
    if (reader.role == Role::batch_norm) swing = batch_norm_swing;
    // These start near their usual bounds, and grow severalfold more sensitive in the first steps.
    starts_cautious &= reader.role != Role::convolution && reader.role != Role::batch_norm;
    // A region may take a logarithm of its input, or add a mask that dwarfs the other values.
    pointwise |= reader.role == Role::pointwise || is_checkpoint(reader);
    unknown |= reader.role == Role::unknown || reader.needs_sample;
  }
  if (!(budget_ > 0)) return {};
  const auto learnt = places_.find(request.readers.front().place);
  const bool measured = learnt != places_.end();
  const Encoding encoding = pointwise ? Encoding::pointwise : Encoding::bounded;
  const Ladder ladder = request.fixed_rate ? ladder_of(encoding) : Ladder{};
  if (!ladder.empty()) limits = {nearest_on(ladder, limits.first), nearest_on(ladder, limits.highest)};
  double bound = std::min(measured ? learnt->second.bound : limits.first, limits.highest);
  if (!ladder.empty()) bound = ladder[rung_within(ladder, bound)];
  const BoundKind kind = request.holds_tokens && !pointwise ? BoundKind::by_block : BoundKind::relative;
  const Spec spec{.encoding = encoding, .bound_kind = kind, .bound = static_cast<float>(bound)};
  Spec stored = spec;
  const bool swamps = measured && learnt->second.swamps;
  const double margin = std::max(request.margin, swamps ? swamping_margin : 1);
  stored.bound = static_cast<float>(bound / margin);
  if (measured ? !learnt->second.safe || stored.bound <= lowest_bound : unknown) stored = {};
  if (std::ranges::any_of(request.readers, is_checkpoint)) return {stored};
  return {.spec = stored,
          .probe = spec,
          .highest_bound = limits.highest,
          .swing = swing,
          .ladder = ladder,
          .is_provisional = margin > 1,
          .starts_cautious = starts_cautious};
}

// The source takes on the result's sensitivity. Its bound goes by the root of its own, and a bit halves that.
bool Auto::pays(const Trade& trade) const {
  const auto found_result = places_.find(trade.result);
  const auto found_source = places_.find(trade.source);
  if (found_result == places_.end() || found_source == places_.end()) return false;
  const Learnt& result = found_result->second;
  const Learnt& source = found_source->second;
  if (!result.safe || result.swamps || !(result.values > 0) || !(source.values > 0)) return false;
  const auto result_count = static_cast<double>(trade.result_count);
  // A bound is a multiple of all values' RMS, but only those that are not zero have an error.
  const double densities =
      (source.values / static_cast<double>(trade.source_count)) / (result.values / result_count);
  const double added = trade.amplification * trade.amplification * densities * result.sensitivity;
  const double lost =
      source.values * std::log2(1 + added / std::max(source.sensitivity, source.least_sensitivity)) / 2;
  return result.values * (least_bits + bits_of_share) - lost > least_gain * result_count;
}

std::vector<Auto::MatrixBudget> Auto::matrix_budgets(const Sample& sample, const Probes& probes) const {
  const double allowance = trusted_share_of_variance(sample.parameters) * matrix_allowance * budget_;
  std::vector<MatrixBudget> matrices;
  for (const ParameterSample& parameter : sample.parameters) {
    const double variance = variance_of(parameter).value_or(0);
    if (parameter.size < smallest_matrix || !(variance > negligible_variance * probes.variance)) continue;
    Budget budget;
    for (const auto& [place, noise] : parameter.noise) {
      const std::size_t claim = probes.claim_of_place.at(place);
      budget.emplace_back(claim,
                          probes.swings[claim] * probes.at_unit_bound(claim, noise) / (variance * allowance));
    }
    const auto last = matrices_.find(parameter.id);
    const double smoothing =
        smoothing_factor(load_of(budget, probes.bounds), last != matrices_.end() ? last->second.load : 0);
    scale_shares(budget, smoothing);
    matrices.push_back({parameter.id, std::move(budget), smoothing});
  }
  return matrices;
}

Budget Auto::whole_budget(const Sample& sample, const Probes& probes) const {
  Budget budget;
  for (std::size_t claim = 0; claim < probes.claims.size(); ++claim) {
    budget.emplace_back(claim, probes.swings[claim] * probes.sensitivities[claim] / budget_);
  }
  scale_shares(budget, smoothing_factor(load_of(budget, probes.bounds), expected_load(sample)));
  return budget;
}

double Auto::reach_of(const Sample& sample, PlaceId place, double loosening) const {
  const ProbedPlace& probe = sample.places.at(place);
  if (sample.only_tightens) return probe.bound;
  double next = loosening * probe.bound;
  if (const Ladder ladder = probe.ladder; !ladder.empty()) {
    const std::size_t rung = std::max(rung_within(ladder, probe.bound) + 1, rung_within(ladder, next));
    next = ladder[std::min(rung, ladder.size() - 1)];
  }
  const auto known = places_.find(place);
  return std::max(next, known != places_.end() ? known->second.usual_bound : 0);
}

double Auto::expected_load(const Sample& sample) const {
  double load = 0;
  for (const auto& [place, probe] : sample.places) {
    if (const auto known = places_.find(place); known != places_.end()) {
      load += probe.swing * known->second.sensitivity * probe.bound * probe.bound / budget_;
    }
  }
  return load;
}

void Auto::remember_loads(std::span<const MatrixBudget> matrices, std::span<const double> bounds) {
  ++samples_;
  for (const MatrixBudget& matrix : matrices) {
    matrices_[matrix.parameter] = {load_of(matrix.budget, bounds) / matrix.smoothing, samples_};
  }
  std::erase_if(matrices_,
                [&](const auto& each) { return samples_ - each.second.sample > remembered_samples; });
}

Finding Auto::adopt(const Sample& sample, const Probes& probes, std::span<const double> bounds) {
  double measured = 0;
  double planned = 0;
  bool is_provisional = false;
  for (const auto& [place, probe] : sample.places) {
    const std::size_t claim = probes.claim_of_place.at(place);
    const double sensitivity = probes.sensitivities[claim];
    const double noise = sensitivity * probe.bound * probe.bound;
    const bool swamps = noise > std::max(swamping_share, 2 * budget_);
    const bool safe = !probe.failed && bounds[claim] > lowest_bound;
    Learnt& learnt = places_[place];
    const double usual_bound = sample.only_tightens ? std::max(learnt.usual_bound, probe.bound) : 0;
    learnt = {
        probe.failed ? probe.bound : bounds[claim], sensitivity, safe, swamps, usual_bound, probe.values};
    learnt.least_sensitivity =
        budget_ * probe.values / probes.all_values / (probe.highest_bound * probe.highest_bound);
    is_provisional |= safe && swamps;
    if (probe.in_effect) measured += noise;
    if (safe && !swamps) planned += sensitivity * bounds[claim] * bounds[claim];
  }
  return {measured, planned, measured > over_budget_factor * budget_, is_provisional};
}

Finding Auto::learn(const Sample& sample) {
  const double variance = trusted_share_of_variance(sample.parameters) * total_variance(sample.parameters);
  if (!(variance > 0) || !std::isfinite(variance)) return {};

  const Probes probes(*this, sample, variance);
  const std::vector<MatrixBudget> matrices = matrix_budgets(sample, probes);
  std::vector<Budget> budgets;
  budgets.reserve(matrices.size() + 1);
  for (const MatrixBudget& matrix : matrices) budgets.push_back(matrix.budget);
  budgets.push_back(whole_budget(sample, probes));

  const std::vector<double> bounds = allocate(probes.claims, budgets);
  remember_loads(matrices, bounds);
  return adopt(sample, probes, bounds);
}

bool Auto::tighten() {
  for (auto& [place, learnt] : places_) learnt.bound = std::max(lowest_bound, learnt.bound / 2);
  matrices_.clear();
  return !places_.empty();
}

std::map<std::string, double> Auto::figures(PlaceId place) const {
  const auto found = places_.find(place);
  if (found == places_.end() || !found->second.safe || found->second.swamps) return {};
  const Learnt& learnt = found->second;
  return {{"sensitivity", learnt.sensitivity},
          {"noise_share", learnt.sensitivity * learnt.bound * learnt.bound / budget_}};
}

}  // namespace comet
