#include "interposer/torch/sampling/sampling.hpp"

#include <cstddef>
#include <memory>
#include <optional>
#include <stdexcept>
#include <thread>
#include <utility>

#include "interposer/torch/hooks/tap.hpp"
#include "interposer/torch/pytorch/unseen.hpp"
#include "interposer/torch/sampling/noise.hpp"
#include "interposer/torch/sampling/partial.hpp"
#include "interposer/torch/sampling/probe.hpp"
#include "interposer/torch/sampling/tensors.hpp"
#include "policy/probe/parameters.hpp"

namespace comet::pytorch {
namespace {

struct Running {
  std::shared_ptr<Probe> probe;
  std::thread::id thread;  ///< That started it.
};

// One pass is probed at a time. The GIL guards it, and it is never destroyed.
auto& running = *new Running;

/// Absent if the sampler wants nothing of this pass.
std::optional<Interest> begin_in_sampler() {
  const Core::Locked core(tap().core);
  Sampler& sampler = core.sampler();
  if (!sampler.needs().layers && !sampler.needs().noise) return std::nullopt;
  const Pass pass = sampler.begin(core.runtime().records());
  return sampler.wants_watch() ? std::optional(interest_in(pass, sampler.needs())) : std::nullopt;
}

double get_centred_share() { return centred_share; }

/// Whether no other tensor shares its storage. The second holder is the storage's Python object.
bool is_sole_view(const Object& tensor) {
  const Object storage = tensor.call("untyped_storage"_name);
  return internals().use_count(address_of(storage)) == 2;
}

Object call_unseen(const Object& function) {
  const Unseen unseen;
  return function();
}

// A compiled graph is one node, which cannot be run again. It finds the errors within itself, and reports
// them through the functions below.

/// Calls `visit` as part of the probe, if the running node is in a pass whose noise is being measured.
void probe_within_node(const Object& visit) {
  const std::shared_ptr<Probe> probe = running.probe;
  if (!probe || probe->interest() != Interest::noise) return;
  const auto number = probe->pass().find(internals().current_node());
  if (!number) return;
  probe->run_in_node([&] {
    probe->nested().forget(*number);  // Such a node frees its gradients as it goes.
    visit();
  });
}

Probe& running_probe() {
  if (!running.probe) throw std::logic_error("no pass is being sampled");
  return *running.probe;
}

Input edge_of_running_node(std::size_t edge) {
  const PassGraph& pass = running_probe().pass();
  return pass.node(pass.find(internals().current_node()).value()).inputs.at(edge);
}

std::optional<Input> leaf_at(std::size_t edge) {
  return leaf_behind(running_probe().pass().graph(), edge_of_running_node(edge));
}

/// What the account of an error within the node goes by.
NodeNumber new_error_number() { return running_probe().pass().spare_number(); }

/// The tensor with as much error again as storing it adds; or None if it is not probed.
Object perturbed(Saved& saved) {
  if (!is_probed(saved)) return Object::none();
  return saved.layout.view_of(perturbed_memory(*saved.storage), saved.storage->device().object());
}

/// These two are `weigh_error`, for what perturbing added, and for what became of another error.
bool inject_error(Saved& saved, NodeNumber number, const Object& error) {
  return saved.storage && weigh_error({ErrorSource::Kind::record, saved.storage->id()}, number, error);
}

bool carry_error(NodeNumber origin, NodeNumber number, const Object& error) {
  return weigh_error({ErrorSource::Kind::node, origin}, number, error);
}

/// `edge` is an index into the running node's `next_functions`.
void deliver_error(NodeNumber origin, std::size_t edge, const Object& error) {
  running_probe().errors().deliver({ErrorSource::Kind::node, origin}, edge_of_running_node(edge), error);
}

void deliver_error_at_once(NodeNumber origin, std::size_t edge, const Object& error) {
  Probe& probe = running_probe();
  deliver_at_once(probe.pass(), {ErrorSource::Kind::node, origin}, edge_of_running_node(edge), error,
                  probe.errors());
}

bool leads_to_leaf(std::size_t edge) { return leaf_at(edge).has_value(); }

void add_split_at(std::size_t edge, const Object& split) {
  if (const auto leaf = leaf_at(edge)) add_split(running_probe().pass(), *leaf, split);
}

}  // namespace

void start_probe(const PassRequest& request) {
  const auto interest = begin_in_sampler();
  if (!interest) return;
  const auto probe = std::make_shared<Probe>(*interest);
  running = {probe, std::this_thread::get_id()};
  probe->attach(request);
}

std::shared_ptr<NestedPass> start_nested_probe(const PassRequest& request) {
  const std::shared_ptr<Probe> probe = running.probe;
  return probe ? probe->attach_nested(request) : nullptr;
}

void finish_nested_probe(NestedPass& pass, const Object& result) {
  if (const auto probe = pass.probe.lock()) probe->detach_nested(pass, result);
}

ProbeOutcome finish_probe() {
  if (running.thread != std::this_thread::get_id()) return {};
  return std::exchange(running, {}).probe->detach();
}

void define_sampling(const python::Module& module) {
  module.define_class<HookedNode>("HookedNode");
  module.define_class<Deferred>("Deferred");
  module.define<&is_measurable>("is_measurable");
  module.define<&is_queued>("is_queued");
  module.define<&is_sole_view>("is_sole_view");
  module.define<&call_unseen>("call_unseen");
  module.define<&get_centred_share>("centred_share");
  module.define<&probe_within_node>("probe_within_node");
  module.define<&new_error_number>("new_error_number");
  module.define<&perturbed>("perturbed");
  module.define<&inject_error>("inject_error");
  module.define<&carry_error>("carry_error");
  module.define<&deliver_error>("deliver_error");
  module.define<&deliver_error_at_once>("deliver_error_at_once");
  module.define<&leads_to_leaf>("leads_to_leaf");
  module.define<&add_split_at>("add_split");
}

}  // namespace comet::pytorch
