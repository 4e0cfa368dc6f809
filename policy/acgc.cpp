#include "policy/acgc.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace comet {
namespace {

// The paper's floor under the squared error of a normalisation's input.
constexpr double least_squared_error = 0x1p-16;
// A channel with no gradient allows any error. This is any, and still finite in every type.
constexpr double largest_bound = 0x1p15;
// AutoQuant keeps a scale for each run of one channel, which shorter runs than this do not pay for.
constexpr std::uint64_t shortest_run = 32;

double square(double value) { return value * value; }

/// gamma^2 * s^4 * g^2
double exposure_of(const GroupSample& group) {
  const double s = group.inverse_deviation;
  const double worst_case = s * static_cast<double>(group.output_gradient.non_zero) *
                            group.output_gradient.largest_magnitude * group.input.largest_magnitude / 2;
  return square(group.scale * s * s) * (square(group.scale_gradient) + square(worst_case));
}

bool is_normalisation(Role role) { return role == Role::batch_norm || role == Role::layer_norm; }

bool has_formula(const Reader& reader) {
  return reader.role == Role::convolution || reader.role == Role::linear || is_normalisation(reader.role);
}

}  // namespace

Acgc::Norms Acgc::norms_of(const LayerSample& layer) {
  if (layer.groups.empty()) {
    return {layer.weight_gradient.sum_squares, {2 * layer.overlap * layer.output_gradient.sum_squares}};
  }
  const auto groups = static_cast<double>(layer.groups.size());
  const double group_size = static_cast<double>(layer.input.count) / groups;
  Norms norms{layer.input_gradient.sum_squares};
  for (const GroupSample& group : layer.groups)
    norms.exposure.push_back(exposure_of(group) * groups / group_size);
  // Layer norm's groups are samples, which the next batch does not have: they share their mean.
  if (!layer.groups_persist)
    norms.exposure = {std::reduce(norms.exposure.begin(), norms.exposure.end()) / groups};
  return norms;
}

Finding Acgc::learn(const Sample& sample) {
  for (const LayerSample& seen : sample.layers) {
    Norms norms = norms_of(seen);
    if (!(norms.signal > 0)) continue;
    Layer& layer = layers_[seen.place];
    if (layer.sum.exposure.size() != norms.exposure.size()) layer.window.clear();
    layer.sum = {0, std::vector<double>(norms.exposure.size())};
    layer.window.push_back(std::move(norms));
    if (layer.window.size() > settings_.window) layer.window.pop_front();
    for (const Norms& each : layer.window) {
      layer.sum.signal += each.signal;
      std::ranges::transform(layer.sum.exposure, each.exposure, layer.sum.exposure.begin(), std::plus{});
    }
  }
  return {};
}

Proposal Acgc::propose(const Request& request) const {
  if (!std::ranges::all_of(request.readers, has_formula)) return {};
  double signal = 0;
  double exposure = 0;
  double bound = largest_bound;
  std::vector<float> by_channel;
  const Reader* geometry = &request.readers.front();
  for (const Reader& reader : request.readers) {
    const auto layer = layers_.find(reader.place);
    if (layer == layers_.end()) return cautious_proposal();
    const Norms& sum = layer->second.sum;
    if (!is_normalisation(reader.role)) {
      const auto samples = static_cast<double>(layer->second.window.size());
      signal += sum.signal / samples;
      exposure += sum.exposure.front() / samples * static_cast<double>(request.count);
      continue;
    }
    std::vector<float> own;
    for (const double each : sum.exposure) {
      const double error = std::sqrt(std::max(least_squared_error, settings_.e2 * sum.signal / each));
      own.push_back(static_cast<float>(std::min(error, largest_bound)));
    }
    if (by_channel.empty() && reader.role == Role::batch_norm && own.size() == reader.channels) {
      by_channel = std::move(own);
      geometry = &reader;
    } else {
      bound = std::min<double>(bound, std::ranges::min(own));
    }
  }
  if (exposure > 0) bound = std::min(bound, std::sqrt(settings_.e2 * signal / exposure));
  return is_usable_bound(bound) ? encode(*geometry, bound, std::move(by_channel)) : Proposal{};
}

Proposal Acgc::encode(const Reader& geometry, double bound, std::vector<float> by_channel) const {
  for (float& each : by_channel) each = std::min(each, static_cast<float>(bound));
  if (!by_channel.empty()) bound = std::ranges::min(by_channel);
  Proposal proposal{spec_for({Treatment::Kind::absolute_bound, bound})};
  proposal.probe = proposal.spec;
  if (settings_.codec == AcgcSettings::Codec::autocusz) {
    predict_along_rows(proposal.spec, geometry);
    return proposal;  // SZ has one bound for all channels.
  }
  if (settings_.codec != AcgcSettings::Codec::bounded) {
    const bool masked = settings_.codec == AcgcSettings::Codec::autoquantz;
    proposal.spec.encoding = masked ? Encoding::autoquantz : Encoding::autoquant;
    by_channel.resize(geometry.channel_inner >= shortest_run ? geometry.channels : 0,
                      static_cast<float>(bound));
  }
  if (!by_channel.empty()) {
    proposal.channel_bounds = std::make_shared<const std::vector<float>>(std::move(by_channel));
    proposal.spec.channels = {*proposal.channel_bounds, geometry.channel_inner};
  }
  return proposal;
}

}  // namespace comet
