#include "interposer/cuda/training/sampling.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "codec/format/dither.hpp"
#include "codec/format/numbers.hpp"

namespace comet::tap {
namespace {

// Of each weight gradient, so many values are compared with the next step's.
constexpr std::size_t most_coordinates = 4096;

/// Which of LayerNoise's formulas applies to a call.
enum class Formula : std::uint8_t { convolution, batch_norm, smooth_activation };

struct SampledInput {
  Formula formula;
  const Operand& operand;  ///< The saved tensor whose values the call reads.
};

/// Nothing unless a formula knows the call, and cuDNN has described its tensors.
std::optional<SampledInput> input_of(const Operation& operation) {
  const auto described = [&](Meaning meaning) {
    const Operand* operand = operation.find(meaning);
    return operand != nullptr && operand->tensor.size > 0 ? operand : nullptr;
  };
  if (described(Meaning::output_gradient) == nullptr) return std::nullopt;
  if (const Operand* input = described(Meaning::input)) {
    if (operation.role_of(*input) == Role::convolution) return {{Formula::convolution, *input}};
    // Even one whose input stays exact has scales, which other layers' errors reach.
    if (operation.find(Meaning::inverse_deviation) != nullptr) return {{Formula::batch_norm, *input}};
  }
  const Operand* output = described(Meaning::output);
  if (output != nullptr && operation.role_of(*output) == Role::smooth)
    return {{Formula::smooth_activation, *output}};
  return std::nullopt;
}

/// How many consecutive values share a channel.
std::uint64_t inner_of(const Tensor& tensor) {
  return static_cast<std::uint64_t>(std::max<std::int64_t>(tensor.strides[1], 1));
}

/// One from each equal stretch. An even stride could meet the same place of every filter.
std::vector<float> coordinates_of(std::span<const float> values) {
  std::vector<float> chosen(std::min(values.size(), most_coordinates));
  for (std::size_t index = 0; index < chosen.size(); ++index) {
    const std::size_t start = index * values.size() / chosen.size();
    const std::size_t end = (index + 1) * values.size() / chosen.size();
    chosen[index] = values[start + format::mix64(index) % (end - start)];
  }
  return chosen;
}

}  // namespace

void Sampling::begin_backward() {
  noise_ = {};
  const Needs& needs = sampler_.needs();
  if (needs.layers || needs.noise) pass_ = sampler_.begin(runtime_.records());
  if (pass_ == Pass::prelude && !needs.noise) pass_ = Pass::plain;
}

void Sampling::end_backward() {
  pass_ = Pass::plain;
  if (!sampler_.needs().layers && !sampler_.needs().noise) return;
  const Counted inside = blocks_.enter_runtime();
  sampler_.end(!std::exchange(has_given_up_, false), runtime_.ledger().totals().steps);
  while (const auto obstacle = sampler_.catch_up()) obstacle->wait();
}

Values Sampling::values(const Operand& operand) const {
  return {blocks_.buffer(operand.address, operand.tensor.size), operand.tensor.type};
}

const Record* Sampling::probed(const Operand& operand) const {
  const BlockPtr block = blocks_.find(operand.address);
  const Record* record = block ? blocks_.record_of(*block) : nullptr;
  return record != nullptr && record->choice.probe ? record : nullptr;
}

std::vector<float> Sampling::download(Address address, const Tensor& tensor) const {
  std::vector<std::byte> bytes(tensor.size);
  blocks_.pages().download(address, bytes);
  const std::size_t width = size_of(tensor.type);
  std::vector<float> values(bytes.size() / width);
  for (std::size_t index = 0; index < values.size(); ++index) {
    std::uint32_t bits = 0;
    std::memcpy(&bits, &bytes[index * width], width);
    values[index] = format::widen(tensor.type, bits);
  }
  return values;
}

Sampling::BeforeCall Sampling::before(const Operation& operation) {
  const auto input = input_of(operation);
  if (!input) return {};
  const Stopwatch clock;
  const Counted inside = blocks_.enter_runtime();
  blocks_.pages().follow(operation.stream);
  BeforeCall earlier;
  if (const Operand* own = operation.find(Meaning::weight_gradient); own != nullptr && own->accumulates)
    earlier.weight_gradient = download(own->address, own->tensor);
  const Operand& gradient = *operation.find(Meaning::output_gradient);
  const auto measure_along = [&](std::size_t dim) {
    return sampler_.measure_channels(
        values(gradient), static_cast<std::size_t>(gradient.tensor.shape[dim]),
        static_cast<std::uint64_t>(std::max<std::int64_t>(gradient.tensor.strides[dim], 1)));
  };
  if (pass_ == Pass::sample) earlier.by_sample = measure_along(0);
  if (pass_ == Pass::sample && input->formula == Formula::batch_norm) earlier.by_channel = measure_along(1);
  runtime_.ledger().add_sampling(clock.seconds());
  return earlier;
}

void Sampling::after(const Operation& operation, Site site, const BeforeCall& earlier) {
  const auto input = input_of(operation);
  if (!input) return;
  const Stopwatch clock;
  const Counted inside = blocks_.enter_runtime();
  blocks_.pages().follow(operation.stream);
  const bool needs_noise = sampler_.needs().noise;
  const std::vector<float> gradient = weight_gradient_of(operation, earlier);
  if (needs_noise && !gradient.empty()) add_weight_gradient(site, gradient);
  const Record* record = probed(input->operand);
  const bool is_wanted = needs_noise || (record != nullptr && input->formula != Formula::smooth_activation);
  auto layer = pass_ == Pass::sample && is_wanted ? measure(operation, earlier, gradient) : std::nullopt;
  if (layer && needs_noise) {
    add_noise(operation, site, *layer);
  } else if (layer) {
    layer->place = record->choice.place;
    sampler_.add_layer(std::move(*layer));
  }
  runtime_.ledger().add_sampling(clock.seconds());
}

std::vector<float> Sampling::weight_gradient_of(const Operation& operation, const BeforeCall& earlier) const {
  const Operand* own = operation.find(Meaning::weight_gradient);
  if (own == nullptr || own->address == 0 || own->tensor.size == 0) return {};
  std::vector<float> gradient = download(own->address, own->tensor);
  for (std::size_t index = 0; index < earlier.weight_gradient.size(); ++index)
    gradient[index] -= earlier.weight_gradient[index];
  return gradient;
}

void Sampling::add_weight_gradient(Site site, std::span<const float> gradient) {
  std::vector<float> coordinates = coordinates_of(gradient);
  const auto bytes = std::as_writable_bytes(std::span(coordinates));
  sampler_.add_gradients({{site, site, gradient.size(), coordinates.size()}}, {bytes.data(), bytes.size()});
}

std::optional<LayerSample> Sampling::measure(const Operation& operation, const BeforeCall& earlier,
                                             std::span<const float> weight_gradient) {
  const auto [formula, input] = *input_of(operation);
  if (formula != Formula::smooth_activation && weight_gradient.empty()) return std::nullopt;
  LayerSample layer{.batch = static_cast<std::uint64_t>(input.tensor.shape[0]),
                    .positions = operation.find(Meaning::output_gradient)->tensor.positions(),
                    .weight_gradient = comet::measure(DType::float32, std::as_bytes(weight_gradient))};
  layer.set_output_gradient(earlier.by_sample);
  if (const Operand* result = operation.find(Meaning::input_gradient)) {
    if (result->address == input.address) return std::nullopt;
    layer.input_gradient = sampler_.measure(values(*result));
  }
  if (formula == Formula::batch_norm) {
    const auto channels = static_cast<std::size_t>(input.tensor.shape[1]);
    if (weight_gradient.size() != channels || earlier.by_channel.size() != channels) return std::nullopt;
    measure_batch_norm(operation, earlier, weight_gradient, layer);
    return layer;
  }
  layer.input = sampler_.measure(values(input));
  if (formula == Formula::convolution) {
    const std::uint64_t filter_area = operation.find(Meaning::weight_gradient)->tensor.positions();
    layer.overlap =
        static_cast<double>(filter_area * layer.positions) / static_cast<double>(input.tensor.positions());
  }
  return layer;
}

void Sampling::measure_batch_norm(const Operation& operation, const BeforeCall& earlier,
                                  std::span<const float> scale_gradient, LayerSample& layer) {
  const Operand& input = *operation.find(Meaning::input);
  const Tensor& each_channel = operation.find(Meaning::weight_gradient)->tensor;
  const Address saved = operation.find(Meaning::inverse_deviation)->address;
  const std::vector<float> scales = download(operation.find(Meaning::weights)->address, each_channel);
  const std::vector<float> inverses = saved != 0 ? download(saved, each_channel) : std::vector<float>();
  const std::vector<Statistics> inputs =
      sampler_.measure_channels(values(input), scale_gradient.size(), inner_of(input.tensor));
  for (std::size_t channel = 0; channel < scale_gradient.size(); ++channel) {
    const Statistics& own = inputs[channel];
    const auto count = static_cast<double>(own.count);
    // With no saved statistics cuDNN works them out again, with an epsilon that is commonly this one.
    const double variance = std::max(own.sum_squares / count - std::pow(own.sum / count, 2), 0.0) + 1e-5;
    layer.input += own;
    layer.groups.push_back({own, earlier.by_channel[channel], scales[channel], scale_gradient[channel],
                            saved != 0 ? inverses[channel] : 1 / std::sqrt(variance)});
  }
  layer.groups_persist = true;
}

void Sampling::add_noise(const Operation& operation, Site site, const LayerSample& layer) {
  const auto [formula, input] = *input_of(operation);
  std::optional<LayerNoise::Lossy> lossy;
  if (const Record* record = probed(input)) {
    sampler_.predict(*record, layer.input);
    lossy = {record->choice.place, record->choice.probe->bound,
             record->stored() != nullptr && record->choice.spec.encoding != Encoding::exact};
  }
  LayerNoise::Mix added;
  if (formula == Formula::convolution) {
    const Tensor& filter = operation.find(Meaning::weight_gradient)->tensor;
    added = noise_.convolution(layer, static_cast<double>(filter.shape[operation.is_transposed ? 0 : 1]),
                               static_cast<double>(filter.positions()), lossy);
  } else if (formula == Formula::batch_norm) {
    added = noise_.batch_norm(layer, static_cast<double>(inner_of(input.tensor)), lossy);
  } else if (lossy) {
    noise_.activation(layer, *lossy);
  }
  for (const auto& [place, energy] : added) sampler_.add_noise(place, site, energy);
}

}  // namespace comet::tap
