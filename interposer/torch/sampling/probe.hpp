// The hooks on one backward pass.
#pragma once

#include <functional>
#include <memory>
#include <set>
#include <span>
#include <vector>

#include "interposer/torch/sampling/coordinates.hpp"
#include "interposer/torch/sampling/errors.hpp"
#include "interposer/torch/sampling/nested.hpp"
#include "interposer/torch/sampling/pass_graph.hpp"
#include "interposer/torch/sampling/rerun.hpp"
#include "interposer/torch/sampling/sampling.hpp"
#include "policy/probe/visits.hpp"

namespace comet::pytorch {

/// Shared, since a GPU's nodes run on the engine's threads.
class Probe : public std::enable_shared_from_this<Probe> {
 public:
  explicit Probe(Interest interest) : interest_(interest) {}

  /// These four need the tap's lock and `Unseen`.
  void attach(const PassRequest& request);
  ProbeOutcome detach();
  /// For a pass that the running node starts. Null unless that node is a custom function in this probe's
  /// graph.
  std::shared_ptr<NestedPass> attach_nested(const PassRequest& request);
  void detach_nested(NestedPass& nested, const Object& result);

  [[nodiscard]] Interest interest() const { return interest_; }
  [[nodiscard]] PassGraph& pass() { return pass_; }
  [[nodiscard]] Errors& errors() { return errors_; }
  [[nodiscard]] NestedErrors& nested() { return nested_; }

  /// As `run_guarded`, from within a node of the pass: it takes the tap's lock, and hides the work.
  void run_in_node(const std::function<void()>& work);
  /// The two hooks.
  void before(NodeNumber number, const Gradients& gradients);
  void after(NodeNumber number, const Gradients& real_results, const Gradients& gradients);

 private:
  /// Runs part of the probe's work, unless an earlier part has failed. A fault drops the sample, with a
  /// warning. The script's own exception drops it too, and passes through.
  void run_guarded(const std::function<void()>& work);
  void hook_earliest_layer(std::span<const Object> roots);
  void hook_all(const PassRequest& request);
  /// Those of `nodes` that the pass will run.
  std::set<NodeNumber> find_running(const PassRequest& request, std::span<const NodeNumber> nodes);
  void hook(NodeNumber number, std::vector<Object>& handles);
  /// As `run_in_node`, with all of the node's results in reach.
  void visit(NodeNumber number, const Gradients& gradients, const std::function<void()>& work);
  void inspect(NodeNumber number, const Gradients& gradients, const Gradients& results,
               const std::function<void(const Rerun&)>& look);

  Interest interest_;
  PassGraph pass_;
  Errors errors_{pass_};
  NestedErrors nested_{pass_, errors_};
  Coordinates coordinates_;
  std::set<NodeNumber> incomplete_;  ///< Nodes some of whose results the pass leaves out.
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
