#include "interposer/torch/sampling/errors.hpp"

#include <utility>
#include <vector>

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

/// Otherwise a scale for each row would take much of what narrowing saves.
bool has_long_rows(const Object& error) {
  constexpr std::int64_t shortest_row = 7;
  const auto shape = error.attr("shape"_name).as<std::vector<std::int64_t>>();
  return shape.size() > 1 && shape.back() >= shortest_row;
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
  const GradientSize size = size_of_gradient(error);
  sizes_.note(size);
  Waiting& waiting = waiting_[edge.node][edge.result];
  if (waiting.is_narrowed) {
    waiting.error.call("add"_name, error);
    return;
  }
  if (waiting.error) error = arithmetic().call("add"_name, error, waiting.error);
  waiting.error = std::move(error);
  if (sizes_.is_among_widest(size.values)) narrow_waiting();
}

void Errors::narrow_waiting() {
  for (auto& [node, slots] : waiting_) {
    for (auto& [slot, waiting] : slots) {
      const Object& error = waiting.error;
      if (waiting.is_narrowed || !is_measurable(error) || !has_long_rows(error)) continue;
      if (sizes_.should_wait_as_bytes(size_of_gradient(error)))
        waiting = {arithmetic().call("Narrowed"_name, error), true};
    }
  }
}

Errors::Arrived Errors::peek(NodeNumber node) const {
  Arrived arrived;
  if (!await(node)) return arrived;
  for (const auto& [slot, waiting] : waiting_.at(node)) {
    arrived[slot] = waiting.is_narrowed ? waiting.error.call("widened"_name) : waiting.error;
  }
  return arrived;
}

Errors::Arrived Errors::take(NodeNumber node) {
  Arrived arrived = peek(node);
  waiting_.erase(node);
  return arrived;
}

}  // namespace comet::pytorch
