// The hooks on one backward pass.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "interposer/torch/sampling/coordinates.hpp"
#include "interposer/torch/sampling/errors.hpp"
#include "interposer/torch/sampling/pass_graph.hpp"
#include "interposer/torch/sampling/rerun.hpp"
#include "interposer/torch/sampling/sampling.hpp"
#include "policy/probe/visits.hpp"

namespace comet::pytorch {

/// Shared, since a GPU's nodes run on the engine's threads.
class Probe : public std::enable_shared_from_this<Probe> {
 public:
  explicit Probe(Interest interest) : interest_(interest) {}

  /// These two need the tap's lock and `Unseen`.
  void attach(std::span<const Object> roots);
  ProbeOutcome detach();

  [[nodiscard]] Interest interest() const { return interest_; }
  [[nodiscard]] PassGraph& pass() { return pass_; }
  [[nodiscard]] Errors& errors() { return errors_; }

  /// As `run_guarded`, from within a node of the pass: it takes the tap's lock, and hides the work.
  void run_in_node(const std::function<void()>& work);
  /// The two hooks.
  void before(NodeNumber number, const Gradients& gradients);
  void after(NodeNumber number, const Gradients& results, const Gradients& gradients);

 private:
  /// Runs part of the probe's work, unless an earlier part has failed. A fault drops the sample, with a
  /// warning. The script's own exception drops it too, and passes through.
  void run_guarded(const std::function<void()>& work);
  void hook_earliest_layer(std::span<const Object> roots);
  void hook_all(std::span<const Object> roots);
  void hook(NodeNumber number, Visits visits);
  void inspect(NodeNumber number, const Gradients& gradients, const Gradients& results,
               const std::function<void(const Rerun&)>& look);

  Interest interest_;
  PassGraph pass_;
  Errors errors_{pass_};
  Coordinates coordinates_;
  std::vector<Object> handles_;
  bool undoes_draws_ = false;
  ProbeOutcome outcome_;
};

/// What a hook is bound to. One that outlives its probe, as after an interrupt, does nothing.
struct HookedNode {
  std::weak_ptr<Probe> probe;
  NodeNumber number = 0;
};

}  // namespace comet::pytorch
