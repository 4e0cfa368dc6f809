#include "interposer/torch/sampling/errors.hpp"

#include <utility>

#include "interposer/torch/hooks/tap.hpp"
#include "interposer/torch/sampling/tensors.hpp"
#include "policy/probe/visits.hpp"

namespace comet::pytorch {
namespace {

/// Returns false if the error is known to be none.
bool add_energy(ErrorSource source, NodeNumber target, const Object& error) {
  const DenseValues dense(error);
  bool may_matter = false;
  with_core(dense.buffer().size, [&](const Core::Locked& core) {
    may_matter =
        source.kind == ErrorSource::Kind::node
            ? core.sampler().carry(source.number, target, dense.values())
            : core.sampler().inject(core.runtime().records().at(source.number), target, dense.values());
  });
  return may_matter;
}

}  // namespace

bool weigh_error(ErrorSource source, NodeNumber target, const Object& error) {
  if (!add_energy(source, target, error)) return false;
  const Object sums = arithmetic().call("sums_over_positions"_name, error);
  if (!sums.is_none()) add_energy(source, target, sums);
  // One that is not finite condemns its own place, and must not spoil the others' on its way. On the host it
  // has ended above; a GPU does not tell in time.
  if (source.kind == ErrorSource::Kind::record && is_queued(error)) {
    arithmetic().call("zero_unless_finite"_name, error, sums.is_none() ? error : sums);
  }
  return true;
}

void lose_error(ErrorSource source) {
  const Core::Locked core(tap().core);
  if (source.kind == ErrorSource::Kind::node) return core.sampler().lose(source.number);
  core.sampler().lose(core.runtime().records().at(source.number));
}

void Errors::deliver(ErrorSource source, Input edge, Object error) {
  if (arrive(source, edge, error)) hold(edge, std::move(error));
}

bool Errors::arrive(ErrorSource source, Input& edge, Object& error) {
  if (edge.kind == Input::Kind::constant || !is_differentiable(error)) return false;
  const Graph& graph = pass_.graph();
  while (!leaf_behind(graph, edge) && !skipped_.contains(edge.node) &&
         only_rearranges(pass_.node(edge.node))) {
    error = pass_.object(edge.node)(error);
    if (error.is_none()) return false;  // This pass goes no further.
    error = error.call("detach"_name);
    edge = pass_.node(edge.node).inputs.at(0);
  }
  if (const auto leaf = leaf_behind(graph, edge)) {
    add_energy(source, leaf->node, error);
  } else if (skipped_.contains(edge.node)) {
    // What is only carried here is measured at the other weights.
    if (source.kind == ErrorSource::Kind::record) lose_error(source);
  } else {
    return weigh_error(source, edge.node, error);
  }
  return false;
}

void Errors::hold(const Input& edge, Object error) {
  if (auto earlier = waiting_[edge.node].extract(edge.result)) {
    error = arithmetic().call("add"_name, error, earlier.mapped());
  }
  const GradientSize size = size_of_gradient(error);
  sizes_.note(size);
  if (sizes_.should_wait_as_bfloat16(size)) error = error.call("bfloat16"_name);
  waiting_[edge.node][edge.result] = std::move(error);
}

Errors::Arrived Errors::take(NodeNumber node) {
  auto entry = waiting_.extract(node);
  return entry ? std::move(entry.mapped()) : Arrived{};
}

}  // namespace comet::pytorch
