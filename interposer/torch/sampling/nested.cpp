#include "interposer/torch/sampling/nested.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "interposer/torch/hooks/tap.hpp"
#include "interposer/torch/sampling/noise.hpp"
#include "interposer/torch/sampling/tensors.hpp"
#include "policy/probe/visits.hpp"

namespace comet::pytorch {
namespace {

ErrorSource from_node(NodeNumber number) { return {ErrorSource::Kind::node, number}; }

/// `torch.autograd.grad` returns it, and `backward` leaves it in the leaf.
Object gradient_of(const Object& leaf, const NestedPass& nested, const Object& result) {
  if (!PyTuple_Check(result.get())) return leaf.attr("grad"_name);
  for (std::size_t index = 0; index < std::min(nested.wanted.size(), result.size()); ++index) {
    if (leaf_of(nested.wanted[index]).is(leaf)) return result[index];
  }
  return Object::none();
}

}  // namespace

void NestedErrors::enter(const NestedPass& nested, const PassRequest& request) {
  Function& function = functions_[nested.function];
  for (const NodeNumber number : nested.part.nodes) {
    for (const Input& input : pass_.node(number).inputs) {
      if (const auto leaf = leaf_behind(pass_.graph(), input)) function.weights.insert(leaf->node);
    }
  }
  if (function.given.empty() || !errors_.await(nested.function)) return;
  Gradients errors =
      guess_errors(with_gradients(errors_.peek(nested.function), function.given), request.gradients);
  for (std::size_t index = 0; index < errors.size(); ++index) {
    const auto root = pass_.find(request.roots[index]);
    if (!root || pass_.graph().find(*root) == nullptr) continue;
    const auto slot = request.outputs[index].attr("output_nr"_name).as<std::uint32_t>();
    errors_.deliver(from_node(nested.function), {Input::Kind::node, *root, slot}, std::move(errors[index]));
  }
}

void NestedErrors::leave(const NestedPass& nested, const Object& result) {
  for (const NodeNumber end : nested.part.ends) {
    const Errors::Arrived arrived = errors_.take(end);
    if (arrived.empty() || !result) continue;
    Object gradient = gradient_of(pass_.object(end).attr("variable"_name), nested, result);
    if (is_differentiable(gradient)) {
      functions_[nested.function].returned.push_back({end, arrived.begin()->second, std::move(gradient)});
    } else {
      lose_error(from_node(end));
    }
  }
  for (const NodeNumber number : nested.part.nodes) {
    if (!errors_.take(number).empty()) lose_error(from_node(number));  // The pass stopped short of it.
  }
}

Gradients NestedErrors::without_repeats(NodeNumber function, Gradients results) const {
  const auto found = functions_.find(function);
  if (found == functions_.end()) return results;
  const std::vector<Input>& inputs = pass_.node(function).inputs;
  for (std::size_t input = 0; input < std::min(inputs.size(), results.size()); ++input) {
    const auto leaf = leaf_behind(pass_.graph(), inputs[input]);
    if (leaf && found->second.weights.contains(leaf->node)) results[input] = Object::none();
  }
  return results;
}

void NestedErrors::pass_on_from(const Rerun& function) {
  const auto entry = functions_.extract(function.number());
  if (!entry || entry.mapped().returned.empty()) return;
  // What has come back takes the place of what went in, which it includes.
  errors_.take(function.number());
  Core::Locked(tap().core).sampler().finish_node(function.number());
  std::vector<Object> known;
  for (const Returned& returned : entry.mapped().returned) {
    weigh_error(from_node(returned.end), function.number(), returned.error);
    known.push_back(python::make_tuple(returned.error, returned.gradient));
  }
  pass_on(function, guess_errors(known, function.results()), errors_);
}

}  // namespace comet::pytorch
