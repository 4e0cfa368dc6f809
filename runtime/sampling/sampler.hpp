// Gathers what the policy's method needs to know of a backward pass. A tap shows it tensors; it only reads.
// On a device with a queue the sums gather there, and are read when the next pass ends.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "policy/noise_flow.hpp"
#include "policy/policy.hpp"
#include "policy/schedule.hpp"
#include "profiler/report.hpp"
#include "runtime/device.hpp"
#include "runtime/records/record.hpp"
#include "runtime/sampling/backlog.hpp"
#include "runtime/sampling/caution.hpp"
#include "runtime/sampling/pass_notes.hpp"

namespace comet {

/// A buffer of floating-point values.
struct Values {
  Buffer buffer;
  DType type = DType::float32;
};

/// The operands of one backward run of a layer. One that is absent is empty.
struct LayerOperands {
  LayerSample sample;  ///< Its place and geometry.
  Values input, output_gradient, input_gradient, weight_gradient;
  Values weight_error;  ///< What perturbing the input did to the weight gradient.
  Buffer momentum;      ///< One float: its mean magnitude, or 0 where that is not known.
  /// Of a normalisation: how many consecutive values share a group, and a float for each group.
  std::uint64_t group_inner = 0;
  Buffer scales, scale_gradients, inverse_deviations;
};

/// A parameter's gradient, of which the sampler is shown the same few values each time.
struct GradientPart {
  std::uint64_t parameter = 0;
  NoiseFlow::NodeId node = 0;  ///< That leads to it.
  std::uint64_t size = 0, coordinates = 0;
  bool is_input = false;  ///< Whether it is no weight, but a tensor that the model was given.
};

class Sampler {
 public:
  using NodeId = NoiseFlow::NodeId;

  Sampler(Policy& policy, Report& report, DeviceLookup devices);

  Pass begin(const std::map<TensorId, Record>& records);
  /// After `begin` has given more than `plain`: the pass reads only these places. Returns what it is then.
  Pass narrow(const std::set<PlaceId>& read);
  [[nodiscard]] bool is_sampling() const { return notes_->pass == Pass::sample; }
  /// A pass starts inside this one, and reads what has been saved since.
  void begin_nested(const std::map<TensorId, Record>& records);
  /// In place of `begin`, for a pass that cannot be sampled.
  void pass_over(const std::map<TensorId, Record>& records);
  /// It is being read by a pass that the tap did not see begin. Returns whether it may be lossy.
  bool note_unseen_read(const Record& record);
  /// A pass that did not complete teaches nothing.
  void end(bool complete, std::uint64_t step);
  /// After `end`. A place's first bounds are guesses, so its first sample is learnt from before the next
  /// step: until this gives null, wait for what it gives, with no lock held.
  std::shared_ptr<Fence> catch_up();
  [[nodiscard]] const Needs& needs() const { return needs_; }
  /// Whether this pass is to be checked for gradients that are not finite.
  [[nodiscard]] bool wants_watch() const;
  void forget(PlaceId place);

  /// Writes the record's `values`, or else its stored copy, with as much error again as storing it adds.
  /// The record's choice must have a probe.
  void perturb(const Record& record, const std::optional<Buffer>& values, const Buffer& target);
  /// In place of `perturb`, where a formula gives the error: `values` are the record's.
  void predict(const Record& record, const Statistics& values);
  /// In place of `inject` and `carry`: a formula puts this much error in the gradient that `node` leads to.
  void add_noise(PlaceId place, NodeId node, double energy);
  /// Each returns false if the error is already known to be not worth carrying further.
  bool inject(const Record& record, NodeId target, const Values& error);
  bool carry(NodeId source, NodeId target, const Values& error);
  void finish_node(NodeId node);
  /// The error of this record, or the one that has reached this node, cannot be followed any further. The
  /// places that it came from count as not measured.
  void lose(const Record& record);
  void lose(NodeId node);
  /// Adds to these parameters' gradients. `coordinates` has the floats of one after the other.
  void add_gradients(std::vector<GradientPart> parts, const Buffer& coordinates);
  /// `difference` is one half of the batch's contribution less the other's.
  void add_split(std::uint64_t parameter, const Values& difference);
  void add_layer(const LayerOperands& operands);
  /// One that the tap has measured.
  void add_layer(LayerSample layer);

  /// Calls `use` with the one float in `value` once that has arrived, under the core's lock. It never waits.
  void read_later(const Buffer& value, std::function<void(float)> use);

  /// These two wait.
  Statistics measure(const Values& values);
  /// `inner` consecutive values share a channel.
  std::vector<Statistics> measure_channels(const Values& values, std::size_t channels, std::uint64_t inner);

 private:
  Device& device_of(const Buffer& buffer);
  Later<Statistics> measure_later(const Values& values, std::size_t channels = 1,
                                  std::uint64_t inner = UINT64_MAX);
  Later<float> copy_later(const Buffer& floats);
  /// Has `errand` write in this pass's notes, once all that has been measured so far is there.
  template <class Errand>
  void note(Errand errand);
  void add_probe(const Record& record, const Later<Statistics>& values);
  /// Makes this pass a sample out of turn, if a place has left its range. Returns what the pass is.
  Pass unless_interrupted();
  void read_what_has_arrived();
  void count_sample(const PassNotes& notes);
  void note_coverage(const PassNotes& notes, const Finding& finding);
  void learn(PassNotes& notes);
  void conclude(PassNotes& notes);
  void prepare(const Presence& present);

  Policy& policy_;
  Report& report_;
  DeviceLookup devices_;
  Needs needs_;
  Schedule schedule_;
  std::uint64_t passes_ = 0;
  PassNotes::Gradients earlier_gradients_;
  Caution caution_{policy_};
  Presence nested_;  ///< What the passes inside the last one saved. The next is expected to do the same.
  TensorId newest_record_ = 0;  ///< That this pass has counted.
  bool queued_ = false;         ///< Whether a device with a queue is in use.
  bool tightened_ = false;      ///< Since the last sample.
  bool is_behind_ = false;      ///< Whether an urgent sample is in the backlog.
  Backlog backlog_;
  std::shared_ptr<PassNotes> notes_ = std::make_shared<PassNotes>();  ///< Of the current pass.
};

}  // namespace comet
