#include "runtime/sampling/sampler.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <string>
#include <utility>

namespace comet {
namespace {

// Gradients further apart than this many passes differ by what was learnt, more than by their batches.
constexpr std::uint64_t consecutive_passes = 4;
// At two bits a value.
constexpr double values_per_stored_byte = 4;
// Odd, so that two models which take turns are both watched.
constexpr std::uint64_t queued_watch_interval = 7;
// A program that runs forward passes and never a backward one must not pile up errands for ever.
constexpr std::size_t most_open_errands = 1024;

}  // namespace

Sampler::Sampler(Policy& policy, Report& report, DeviceLookup devices)
    : policy_(policy),
      report_(report),
      devices_(std::move(devices)),
      needs_(policy.strategy().needs()),
      schedule_(needs_) {}

Device& Sampler::device_of(const Buffer& buffer) {
  Device* device = devices_(buffer.device);
  if (device == nullptr) throw std::runtime_error("a gradient is on a device that cannot be sampled");
  queued_ |= device->is_queued();
  return *device;
}

bool Sampler::wants_watch() const {
  return !notes_->present.empty() &&
         (!queued_ || notes_->pass != Pass::plain || passes_ % queued_watch_interval == 0);
}

Statistics Sampler::measure(const Values& values) {
  if (values.buffer.size == 0) return {};
  return device_of(values.buffer).measure(values.type, values.buffer);
}

std::vector<Statistics> Sampler::measure_channels(const Values& values, std::size_t channels,
                                                  std::uint64_t inner) {
  return device_of(values.buffer).measure_channels(values.type, values.buffer, channels, inner);
}

Later<Statistics> Sampler::measure_later(const Values& values, std::size_t channels, std::uint64_t inner) {
  if (values.buffer.size == 0) return Later<Statistics>::complete(std::vector<Statistics>(channels));
  Device& device = device_of(values.buffer);
  backlog_.expect(device);
  return device.measure_later(values.type, values.buffer, channels, inner);
}

Later<float> Sampler::copy_later(const Buffer& floats) {
  if (floats.size == 0) return {};
  Device& device = device_of(floats);
  backlog_.expect(device);
  return device.copy_later(floats);
}

void Sampler::read_later(const Buffer& value, std::function<void(float)> use) {
  backlog_.add([use = std::move(use), later = copy_later(value)] { use(later.values[0]); });
  if (backlog_.open_errands() < most_open_errands) return;
  read_what_has_arrived();
  backlog_.seal();
}

template <class Errand>
void Sampler::note(Errand errand) {
  backlog_.add([errand = std::move(errand), notes = notes_] { errand(*notes); });
}

void Sampler::read_what_has_arrived() {
  try {
    backlog_.run_ready();
  } catch (const std::exception& error) {
    report_.warn("sampling", std::string("a sample of the gradients was dropped: ") + error.what());
  }
}

Pass Sampler::begin(const std::map<TensorId, Record>& records) {
  notes_ = std::make_shared<PassNotes>();
  notes_->number = ++passes_;
  Presence& present = notes_->present;
  present = notes_->expected_nested = std::exchange(nested_, {});
  for (const auto& [id, record] : records) {
    if (record.choice.probe) present[record.choice.place] += record.size;
    newest_record_ = id;
  }
  notes_->pass = schedule_.next(present);
  const bool has_drifted = policy_.drift().review(present);
  if (notes_->pass == Pass::plain && has_drifted) schedule_.hasten(present, "drift");
  return unless_interrupted();
}

Pass Sampler::unless_interrupted() {
  notes_->sample.only_tightens = notes_->pass != Pass::sample &&
                                 policy_.drift().awaits_sample(notes_->present) &&
                                 schedule_.may_interrupt(passes_);
  if (notes_->sample.only_tightens) notes_->pass = Pass::sample;
  return notes_->pass;
}

Pass Sampler::narrow(const std::set<PlaceId>& read) {
  Presence within = notes_->present;
  std::erase_if(within, [&](const auto& each) {
    return !read.contains(each.first) && !notes_->expected_nested.contains(each.first);
  });
  for (const auto& [place, bytes] : notes_->present) {
    if (needs_.noise && !within.contains(place)) caution_.note_passed_over(place);
  }
  notes_->pass = schedule_.narrow(notes_->present, within);
  notes_->present = std::move(within);
  notes_->reads_all_present = true;
  return unless_interrupted();
}

void Sampler::begin_nested(const std::map<TensorId, Record>& records) {
  Presence unexpected;
  for (auto each = records.upper_bound(newest_record_); each != records.end(); ++each) {
    const auto& [id, record] = *each;
    newest_record_ = id;
    if (!record.choice.probe) continue;
    nested_[record.choice.place] += record.size;
    if (!notes_->present.contains(record.choice.place)) unexpected[record.choice.place] += record.size;
  }
  schedule_.next(unexpected);  // Only to count this use of them.
  notes_->present.merge(unexpected);
}

void Sampler::pass_over(const std::map<TensorId, Record>& records) {
  if (!needs_.noise) return;
  std::set<PlaceId> places;
  for (const auto& [id, record] : records) {
    if (record.choice.probe) places.insert(record.choice.place);
  }
  for (const PlaceId place : places) caution_.note_passed_over(place);
}

bool Sampler::note_unseen_read(const Record& record) {
  if (!needs_.noise || !record.choice.probe) return false;
  caution_.note_unmeasurable(record.choice.place);
  return true;
}

void Sampler::perturb(const Record& record, const std::optional<Buffer>& values, const Buffer& target) {
  const auto& spec = record.choice.probe;
  const Buffer& source = values ? *values : target;
  if (!spec || source.size != record.size || target.size != record.size ||
      !(values || record.stored() != nullptr)) {
    throw std::logic_error("no such probe");
  }
  if (!values) record.stored()->restore(target);
  if (!notes_->perturbed.contains(record.id)) add_probe(record, measure_later({source, spec->type}));
  device_of(source).perturb(*spec, source, target);
}

void Sampler::predict(const Record& record, const Statistics& values) {
  if (!notes_->perturbed.contains(record.id)) add_probe(record, Later<Statistics>::complete({values}));
}

void Sampler::add_probe(const Record& record, const Later<Statistics>& values) {
  notes_->perturbed.insert(record.id);
  const Choice& choice = record.choice;
  ProbedPlace& place = notes_->sample.places[choice.place];
  place.bound = choice.probe.value().bound;
  place.ladder = choice.ladder;
  place.highest_bound = choice.highest_bound;
  place.swing = choice.swing;
  place.starts_cautious = choice.starts_cautious;
  place.in_effect = choice.spec.encoding != Encoding::exact && choice.spec.bound == place.bound &&
                    (!record.reason() || record.reason() == Reason::observing);
  // Doubling a bound saves a bit on each value only while they have bits to lose, which probabilities do not.
  const bool shows_size = place.in_effect && choice.ladder.empty() && record.stored() != nullptr;
  const double most_values =
      shows_size ? values_per_stored_byte * static_cast<double>(record.stored()->footprint()) : INFINITY;
  note([id = choice.place, values, most_values](PassNotes& notes) {
    ProbedPlace& probed = notes.sample.places[id];
    const Statistics& sums = values.values[0];
    probed.values +=
        std::min(static_cast<double>(probed.ladder.empty() ? sums.non_zero : sums.count), most_values);
    probed.largest = std::max(probed.largest, sums.largest_magnitude);
  });
}

void Sampler::add_noise(PlaceId place, NodeId node, double energy) {
  note([=](PassNotes& notes) { notes.flow.inject(place, node, energy); });
}

bool Sampler::inject(const Record& record, NodeId target, const Values& error) {
  const Later<Statistics> sums = measure_later(error);
  note([place = record.choice.place, target, sums](PassNotes& notes) {
    if (sums.values[0].non_finite > 0) {
      notes.sample.places[place].failed = true;
    } else {
      notes.flow.inject(place, target, sums.values[0].sum_squares);
    }
  });
  return device_of(error.buffer).is_queued() ||
         (sums.values[0].non_finite == 0 && sums.values[0].sum_squares > 0);
}

bool Sampler::carry(NodeId source, NodeId target, const Values& error) {
  const Later<Statistics> sums = measure_later(error);
  note([=](PassNotes& notes) { notes.flow.carry(source, target, sums.values[0].sum_squares); });
  return device_of(error.buffer).is_queued() || sums.values[0].sum_squares > 0;
}

void Sampler::finish_node(NodeId node) {
  note([=](PassNotes& notes) { notes.flow.take(node); });
}

void Sampler::lose(const Record& record) {
  note([place = record.choice.place](PassNotes& notes) { notes.lost.insert(place); });
}

void Sampler::lose(NodeId node) {
  note([=](PassNotes& notes) {
    for (const auto& [place, energy] : notes.flow.peek(node)) {
      if (energy > 0) notes.lost.insert(place);
    }
  });
}

void Sampler::add_gradients(std::vector<GradientPart> parts, const Buffer& coordinates) {
  std::uint64_t count = 0;
  for (const GradientPart& part : parts) count += part.coordinates;
  if (count * sizeof(float) != coordinates.size) throw std::invalid_argument("coordinates are missing");
  note([parts = std::move(parts), all = copy_later(coordinates)](PassNotes& notes) {
    notes.non_finite |= !std::ranges::all_of(all.values, [](float value) { return std::isfinite(value); });
    std::span<const float> rest = all.values;
    for (const GradientPart& part : parts) {
      PassNotes::Gradient& gradient = notes.gradients[part.parameter];
      gradient.node = part.node;
      gradient.size = part.size;
      gradient.is_input = part.is_input;
      gradient.pass = notes.number;
      gradient.coordinates.resize(part.coordinates);
      std::ranges::transform(gradient.coordinates, rest, gradient.coordinates.begin(), std::plus{});
      rest = rest.subspan(part.coordinates);
    }
  });
}

void Sampler::add_split(std::uint64_t parameter, const Values& difference) {
  note([parameter, sums = measure_later(difference)](PassNotes& notes) {
    auto& variance = notes.gradients[parameter].split_variance;
    variance = variance.value_or(0) + sums.values[0].sum_squares;
  });
}

void Sampler::add_layer(const LayerOperands& operands) {
  const auto layer = std::make_shared<LayerSample>(operands.sample);
  for (const auto& [field, values] : {std::pair{&LayerSample::input, operands.input},
                                      {&LayerSample::input_gradient, operands.input_gradient},
                                      {&LayerSample::weight_gradient, operands.weight_gradient}}) {
    backlog_.add([layer, to = field, sums = measure_later(values)] { (*layer).*to = sums.values[0]; });
  }
  const Values& gradient = operands.output_gradient;
  const std::uint64_t each_sample =
      std::max<std::uint64_t>(gradient.buffer.size / size_of(gradient.type) / layer->batch, 1);
  backlog_.add([layer, sums = measure_later(gradient, layer->batch, each_sample)] {
    layer->set_output_gradient(sums.values);
  });
  if (const std::size_t groups = operands.scales.size / sizeof(float); groups > 0) {
    backlog_.add([layer, inputs = measure_later(operands.input, groups, operands.group_inner),
                  gradients = measure_later(operands.output_gradient, groups, operands.group_inner),
                  scales = copy_later(operands.scales), slopes = copy_later(operands.scale_gradients),
                  inverses = copy_later(operands.inverse_deviations)] {
      for (std::size_t group = 0; group < scales.values.size(); ++group) {
        layer->groups.push_back({inputs.values[group], gradients.values[group], scales.values[group],
                                 slopes.values[group], inverses.values[group]});
      }
    });
  }
  note([layer, errors = measure_later(operands.weight_error),
        momentum = copy_later(operands.momentum)](PassNotes& notes) {
    if (const Statistics& error = errors.values[0]; error.count > 0) {
      layer->achieved_deviation = std::sqrt(error.sum_squares / static_cast<double>(error.count));
    }
    if (!momentum.values.empty() && momentum.values[0] > 0) layer->momentum = momentum.values[0];
    notes.add_layer(std::move(*layer));
  });
}

void Sampler::add_layer(LayerSample layer) {
  note([layer = std::move(layer)](PassNotes& notes) { notes.add_layer(layer); });
}

void Sampler::end(bool complete, std::uint64_t step) {
  read_what_has_arrived();
  const auto notes = std::exchange(notes_, std::make_shared<PassNotes>());
  notes->complete = complete;
  notes->step = step;
  if (notes->pass == Pass::sample) {
    notes->cause = notes->sample.only_tightens ? "out_of_range" : schedule_.cause();
    if (notes->sample.only_tightens) schedule_.interrupted(notes->number);
    policy_.drift().note_sample(notes->present, notes->number);
    // The methods that sample layers alter the step before a sample, so their schedule cannot run ahead.
    notes->is_urgent = !queued_ || needs_.layers ||
                       (!notes->sample.only_tightens && schedule_.has_unsampled(notes->present));
    if (!notes->is_urgent) count_sample(*notes);
  }
  is_behind_ = notes->is_urgent;
  backlog_.add([this, notes] { conclude(*notes); });
  backlog_.seal();
  if (!notes->is_urgent) prepare(notes->present);
}

std::shared_ptr<Fence> Sampler::catch_up() {
  if (!is_behind_) return nullptr;
  read_what_has_arrived();
  auto obstacle = backlog_.obstacle();
  is_behind_ = obstacle != nullptr;
  return obstacle;
}

void Sampler::count_sample(const PassNotes& notes) {
  if (!notes.sample.only_tightens) schedule_.sampled(notes.present, notes.reached());
}

void Sampler::note_coverage(const PassNotes& notes, const Finding& finding) {
  if (!needs_.noise) return;
  const std::set<PlaceId> reached = notes.reached();
  for (const PlaceId place : reached) {
    finding.planned_noise ? caution_.note_measured(place) : caution_.note_passed_over(place);
  }
  for (const auto& [place, bytes] : notes.present) {
    if (reached.contains(place)) continue;
    notes.reads_all_present ? caution_.note_unmeasurable(place) : caution_.note_passed_over(place);
  }
}

void Sampler::learn(PassNotes& notes) {
  Finding finding;
  if (notes.teaches()) {
    notes.add_parameters(earlier_gradients_);
    notes.drop_lost();
    finding = policy_.strategy().learn(notes.sample);
    schedule_.set_longest_interval(policy_.strategy().needs().longest_interval);
    note_coverage(notes, finding);
    tightened_ = false;
  }
  const bool has_set_bounds = needs_.noise ? finding.measured_noise.has_value() : notes.teaches();
  policy_.drift().end_sample(notes.present, notes.number, has_set_bounds ? &notes.sample : nullptr,
                             finding.is_provisional);
  if (notes.is_urgent) count_sample(notes);
  if (!notes.is_urgent && notes.non_finite) schedule_.hasten(notes.present, "non_finite");
  SampleEvent event{.step = notes.step, .cause = notes.cause};
  // Zero would only say that none of the tensors that it probed was lossy yet.
  if (finding.measured_noise > 0) event.measured_noise = finding.measured_noise;
  event.planned_noise = finding.planned_noise;
  if (finding.over_budget) {
    event.action = "the measured noise passed the budget, so bounds were tightened";
    schedule_.hasten(notes.present, "over_budget");
  }
  if (!notes.reached().empty()) report_.write(event);
}

void Sampler::conclude(PassNotes& notes) {
  std::erase_if(earlier_gradients_,
                [&](const auto& each) { return notes.number > each.second.pass + consecutive_passes; });
  if (notes.pass == Pass::sample) learn(notes);
  // Once between samples: a loss scaler that is finding its scale overflows many times in a row.
  if (notes.non_finite && !tightened_ && policy_.strategy().tighten()) {
    tightened_ = true;
    schedule_.hasten(notes.present, "non_finite");
    report_.write(SampleEvent{.step = notes.step,
                              .cause = "non_finite",
                              .action = "a gradient was not finite, so every bound was halved"});
  }
  if (notes.is_urgent) prepare(notes.present);
  if (notes.pass != Pass::plain && notes.teaches()) {
    for (auto& [id, gradient] : notes.gradients) earlier_gradients_[id] = std::move(gradient);
  }
}

void Sampler::prepare(const Presence& present) {
  for (const auto& [place, bytes] : present) {
    if (schedule_.is_next_due(place)) policy_.strategy().prepare(place);
  }
}

void Sampler::forget(PlaceId place) {
  schedule_.forget(place);
  const auto unlearn = [this, place] {
    policy_.drift().forget(place);
    caution_.forget(place);
    policy_.strategy().forget(place);
  };
  unlearn();
  backlog_.add(unlearn);  // A sample of the old model may still be on its way.
}

}  // namespace comet
