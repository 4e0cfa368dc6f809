#include "interposer/torch/sampling/probe.hpp"

#include <algorithm>
#include <exception>
#include <mutex>
#include <string>
#include <utility>

#include "interposer/torch/hooks/tap.hpp"
#include "interposer/torch/pytorch/unseen.hpp"
#include "interposer/torch/sampling/draws.hpp"
#include "interposer/torch/sampling/earliest_layer.hpp"
#include "interposer/torch/sampling/layers.hpp"
#include "interposer/torch/sampling/noise.hpp"

namespace comet::pytorch {
namespace {

void call_before(HookedNode& node, const Gradients& gradients) {
  if (const auto probe = node.probe.lock()) probe->before(node.number, gradients);
}

void call_after(HookedNode& node, const Gradients& results, const Gradients& gradients) {
  if (const auto probe = node.probe.lock()) probe->after(node.number, results, gradients);
}

/// Before a node has run, only later versions of PyTorch tell what shapes and types its results must have.
bool shows_expected_results() {
  return PyObject_HasAttr(internals().clone_node_class.get(), "_input_metadata"_name.string) != 0;
}

}  // namespace

void Probe::attach(std::span<const Object> roots) {
  run_guarded([&] { interest_ == Interest::finiteness ? hook_earliest_layer(roots) : hook_all(roots); });
}

void Probe::hook_earliest_layer(std::span<const Object> roots) {
  pass_.fill(approach_earliest_layer(roots));
  for (const NodeNumber number : pass_.nodes()) {
    hook(number, visits_to(pass_.graph(), number, interest_));
    if (!handles_.empty()) return;
  }
}

void Probe::hook_all(std::span<const Object> roots) {
  pass_.fill(roots);
  pass_.find_places();
  undoes_draws_ = can_undo_draws();
  for (const NodeNumber number : pass_.nodes()) hook(number, visits_to(pass_.graph(), number, interest_));
}

void Probe::hook(NodeNumber number, Visits visits) {
  if (!visits.before && !visits.after) return;
  const Object& node = pass_.object(number);
  const Object hooked = python::Class<HookedNode>::create(HookedNode{weak_from_this(), number});
  if (visits.after) {
    handles_.push_back(node.call("register_hook"_name, python::bind_first<&call_after>("after", hooked)));
  }
  if (visits.before && shows_expected_results()) {
    handles_.push_back(
        node.call("register_prehook"_name, python::bind_first<&call_before>("before", hooked)));
  }
}

ProbeOutcome Probe::detach() {
  run_guarded([&] { coordinates_.send(); });
  const Stopwatch clock;
  for (const Object& handle : std::exchange(handles_, {})) handle.call("remove"_name);
  outcome_.seconds += clock.seconds();
  return outcome_;
}

void Probe::run_guarded(const std::function<void()>& work) {
  if (outcome_.failed) return;
  const Stopwatch clock;
  try {
    if (const auto fault = tap().fault_in(work)) {
      outcome_.failed = true;
      errors_.clear();  // The fault may have been a lack of memory.
      tap().warn("sampling", "a sample of the gradients was dropped: " + *fault);
    }
  } catch (const std::exception&) {
    outcome_.failed = true;
    throw;
  }
  outcome_.seconds += clock.seconds();
}

void Probe::run_in_node(const std::function<void()>& work) {
  const Stopwatch clock;
  const Unseen unseen;
  const std::lock_guard guard(tap().lock);
  outcome_.seconds += clock.seconds();
  run_guarded(work);
}

void Probe::inspect(NodeNumber number, const Gradients& gradients, const Gradients& results,
                    const std::function<void(const Rerun&)>& look) {
  const auto work = [&] { look(Rerun(pass_, number, gradients, results)); };
  if (!undoes_draws_) return work();
  without_draws(std::ranges::all_of(results, &Object::is_none) ? gradients : results, work);
}

void Probe::before(NodeNumber number, const Gradients& gradients) {
  if (!errors_.await(number)) return;
  run_in_node(
      [&] { inspect(number, gradients, {}, [&](const Rerun& rerun) { carry_errors(rerun, errors_); }); });
}

void Probe::after(NodeNumber number, const Gradients& results, const Gradients& gradients) {
  run_in_node([&] {
    coordinates_.add(pass_, number, results);
    if (interest_ == Interest::layers) inspect(number, gradients, results, sample_layer);
    if (interest_ == Interest::noise) {
      inspect(number, gradients, results, [&](const Rerun& rerun) { measure_noise(rerun, errors_); });
    }
  });
}

}  // namespace comet::pytorch
