#include "interposer/torch/sampling/probe.hpp"

#include <algorithm>
#include <exception>
#include <mutex>
#include <string>
#include <utility>

#include "interposer/torch/hooks/tap.hpp"
#include "interposer/torch/memory/footprint.hpp"
#include "interposer/torch/pytorch/unseen.hpp"
#include "interposer/torch/sampling/draws.hpp"
#include "interposer/torch/sampling/earliest_layer.hpp"
#include "interposer/torch/sampling/layers.hpp"
#include "interposer/torch/sampling/noise.hpp"
#include "interposer/torch/sampling/partial.hpp"
#include "policy/probe/partial_passes.hpp"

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

void Probe::attach(const PassRequest& request) {
  run_guarded(
      [&] { interest_ == Interest::finiteness ? hook_earliest_layer(request.roots) : hook_all(request); });
}

void Probe::hook_earliest_layer(std::span<const Object> roots) {
  for (const NodeNumber number : pass_.fill(approach_earliest_layer(roots)).nodes) {
    hook(number, handles_);
    if (!handles_.empty()) return;
  }
}

std::set<NodeNumber> Probe::find_running(const PassRequest& request, std::span<const NodeNumber> nodes) {
  if (request.wanted.empty()) return {nodes.begin(), nodes.end()};
  const std::set<NodeNumber> wanted = pass_.find_all(request.wanted);
  std::set<NodeNumber> running = nodes_that_run(pass_.graph(), nodes, wanted);
  const auto holds_tensor = [&](NodeNumber number) { return pass_.holds_followed_tensor(number); };
  if (!is_representative(static_cast<std::size_t>(std::ranges::count_if(running, holds_tensor)),
                         static_cast<std::size_t>(std::ranges::count_if(nodes, holds_tensor)),
                         request.keeps_graph)) {
    return {};
  }
  const auto is_left_out = [&](const Input& input) {
    return input.kind != Input::Kind::constant && !running.contains(input.node) &&
           !wanted.contains(input.node);
  };
  for (const NodeNumber number : running) {
    if (std::ranges::any_of(pass_.node(number).inputs, is_left_out)) incomplete_.insert(number);
  }
  if (!incomplete_.empty() && !shows_expected_results()) return {};
  std::set<NodeNumber> skipped(nodes.begin(), nodes.end());
  std::erase_if(skipped, [&](NodeNumber number) { return running.contains(number); });
  errors_.skip(std::move(skipped));
  return running;
}

void Probe::hook_all(const PassRequest& request) {
  const std::vector<NodeNumber> nodes = pass_.fill(request.roots).nodes;
  pass_.find_places(nodes);
  const std::set<NodeNumber> running = find_running(request, nodes);
  const std::set<PlaceId> read = pass_.places_read_by(running);
  {
    const Core::Locked core(tap().core);
    interest_ = interest_in(core.sampler().narrow(read), core.sampler().needs());
  }
  undoes_draws_ = can_undo_draws();
  if (interest_ == Interest::finiteness) incomplete_.clear();
  for (const NodeNumber number : nodes) {
    if (running.contains(number)) hook(number, handles_);
    if (interest_ == Interest::finiteness && !handles_.empty()) return;
  }
}

void Probe::hook(NodeNumber number, std::vector<Object>& handles) {
  const Visits visits = visits_to(pass_.graph(), number, interest_);
  if (!visits.before && !visits.after) return;
  const Object& node = pass_.object(number);
  const Object hooked = python::Class<HookedNode>::create(HookedNode{weak_from_this(), number});
  if (visits.after) {
    handles.push_back(node.call("register_hook"_name, python::bind_first<&call_after>("after", hooked)));
  }
  if (visits.before && (pass_.node(number).is_custom || shows_expected_results())) {
    handles.push_back(node.call("register_prehook"_name, python::bind_first<&call_before>("before", hooked)));
  }
}

std::shared_ptr<NestedPass> Probe::attach_nested(const PassRequest& request) {
  if (interest_ == Interest::finiteness || request.creates_graph) return nullptr;
  const auto function = pass_.find(internals().current_node());
  const Node* node = function ? pass_.graph().find(*function) : nullptr;
  if (node == nullptr || !node->is_custom) return nullptr;
  const auto nested = std::make_shared<NestedPass>(
      NestedPass{.probe = weak_from_this(), .function = *function, .wanted = request.wanted});
  run_guarded([&] {
    nested->part = pass_.fill(request.roots, true);
    pass_.find_places(nested->part.nodes);
    for (const NodeNumber number : nested->part.nodes) hook(number, nested->handles);
    nested_.enter(*nested, request);
  });
  return nested;
}

void Probe::detach_nested(NestedPass& nested, const Object& result) {
  run_guarded([&] { nested_.leave(nested, result); });
  for (const Object& handle : std::exchange(nested.handles, {})) handle.call("remove"_name);
  pass_.release(nested.part);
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
  const Wanted wanted = Core::Locked(tap().core).peak_watch().begin_visit();
  observe_memory_around(wanted, Actor::sampler, [&] { run_guarded(work); });
  if (wanted != Wanted::nothing) Core::Locked(tap().core).peak_watch().end_visit();
}

void Probe::inspect(NodeNumber number, const Gradients& gradients, const Gradients& results,
                    const std::function<void(const Rerun&)>& look) {
  const auto work = [&] { look(Rerun(pass_, number, gradients, results)); };
  if (!undoes_draws_) return work();
  without_draws(std::ranges::all_of(results, &Object::is_none) ? gradients : results, work);
}

void Probe::visit(NodeNumber number, const Gradients& gradients, const std::function<void()>& work) {
  if (!incomplete_.contains(number)) return run_in_node(work);
  with_all_results(gradients, [&] { run_in_node(work); });
}

void Probe::before(NodeNumber number, const Gradients& gradients) {
  if (!errors_.await(number)) return;
  visit(number, gradients, [&] {
    if (pass_.node(number).is_custom) return nested_.note_gradients(number, gradients);
    inspect(number, gradients, {}, [&](const Rerun& rerun) { carry_errors(rerun, errors_); });
  });
}

void Probe::after(NodeNumber number, const Gradients& real_results, const Gradients& gradients) {
  visit(number, gradients, [&] {
    Gradients results = nested_.without_repeats(number, real_results);
    if (incomplete_.contains(number)) {
      inspect(number, gradients, {}, [&](const Rerun& rerun) { results = complete_results(rerun, results); });
    }
    coordinates_.add(pass_, number, results);
    if (interest_ == Interest::layers) inspect(number, gradients, results, sample_layer);
    if (interest_ == Interest::noise) {
      inspect(number, gradients, results, [&](const Rerun& rerun) {
        nested_.pass_on_from(rerun);
        measure_noise(rerun, errors_);
      });
    }
    nested_.forget(number);
  });
}

}  // namespace comet::pytorch
