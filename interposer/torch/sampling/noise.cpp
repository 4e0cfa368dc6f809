#include "interposer/torch/sampling/noise.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <string_view>
#include <utility>
#include <vector>

#include "interposer/torch/hooks/tap.hpp"
#include "interposer/torch/sampling/tensors.hpp"
#include "policy/probe/peak.hpp"
#include "policy/probe/visits.hpp"

namespace comet::pytorch {
namespace {

/// `changes` has one error for each of the node's inputs.
void send(const Rerun& rerun, ErrorSource source, Gradients changes, Errors& errors) {
  const std::vector<Input>& inputs = rerun.node().inputs;
  for (std::size_t input = 0; input < std::min(inputs.size(), changes.size()); ++input) {
    errors.deliver(source, inputs[input], std::move(changes[input]));
  }
}

/// Not every formula accepts an undefined gradient, so one with no error gets zeros.
Gradients laid_out_as_gradients(const Rerun& rerun, Errors::Arrived arrived) {
  Gradients laid_out = rerun.gradients();
  for (std::uint32_t slot = 0; slot < laid_out.size(); ++slot) {
    Object& real = laid_out[slot];
    if (real.is_none()) continue;
    const auto error = arrived.extract(slot);
    real = error ? arithmetic().call("laid_out_as"_name, error.mapped(), real)
                 : arithmetic().call("zeros_as"_name, real);
  }
  return laid_out;
}

/// Whether one of the node's results goes on, in a form in which its error cannot: as a subclass, for
/// example.
bool hides_error(const Rerun& rerun) {
  const std::vector<Input>& inputs = rerun.node().inputs;
  for (std::size_t input = 0; input < std::min(inputs.size(), rerun.results().size()); ++input) {
    const Object& result = rerun.results()[input];
    if (inputs[input].kind != Input::Kind::node || leaf_behind(rerun.pass().graph(), inputs[input])) continue;
    if (!result.is_none() && !internals().is_plain(result)) return true;
  }
  return false;
}

/// The field that is a convolution's input, if the core follows it.
std::optional<std::size_t> convolved_field(const Rerun& rerun) {
  const VisitedNode visited = rerun.visited();
  for (std::size_t field = 0; field < visited.fields.size() && visited.has_gradient; ++field) {
    const bool is_convolved = visited.node->op->role_of(visited.fields[field].name) == Role::convolution;
    if (is_convolved && rerun.saved(field).storage) return field;
  }
  return std::nullopt;
}

std::size_t parts_to_carry(const Rerun& rerun, std::size_t convolved, const Errors& errors) {
  const std::vector<std::int64_t>& shape = rerun.saved(convolved).layout.shape;
  const auto values = std::reduce(shape.begin(), shape.end(), std::uint64_t{1}, std::multiplies{});
  return errors.sizes().parts_to_carry(rerun.node(), size_of_gradient(rerun.gradients().front()), values);
}

const Input& weight_edge(const Rerun& rerun) {
  return rerun.node().inputs.at(rerun.node().op->weight.value());
}

/// A layer's output gradient or its weight's, in the parts in which a sample computes the latter.
std::vector<Object> by_feature(const Rerun& rerun, const Object& gradient) {
  const std::size_t parts =
      weight_gradient_parts(rerun.pass().graph(), rerun.node(), count_of(rerun.weight_gradient()));
  return arithmetic().call("by_feature"_name, gradient, parts).as<std::vector<Object>>();
}

void add_variance(const Rerun& rerun, std::size_t input_field) {
  const auto leaf = leaf_behind(rerun.pass().graph(), weight_edge(rerun));
  if (!leaf) return;
  const Object value = rerun.value(input_field);
  const Object compute = rerun.layer().attr("weight_gradient"_name);
  const std::vector<Object> gradients = by_feature(rerun, rerun.gradients().front());
  const std::vector<Object> wholes = by_feature(rerun, rerun.weight_gradient());
  for (std::size_t part = 0; part < gradients.size(); ++part) {
    add_split(rerun.pass(), *leaf,
              arithmetic().call("half_difference"_name, gradients[part], value, compute, wholes.at(part)));
  }
}

/// For an input that a recipe computes. Its exact values would take a second run, and as much memory again.
void inject_by_difference(const Rerun& rerun, std::size_t field, ErrorSource source, Errors& errors) {
  const Object perturbed = rerun.perturbed({&field, 1}).front().second;
  const Object layer = rerun.layer();
  const std::vector<Object> gradients = by_feature(rerun, rerun.gradients().front());
  const std::vector<Object> exact = by_feature(rerun, rerun.weight_gradient());
  for (std::size_t part = 0; part < gradients.size(); ++part) {
    Object changed = layer.call("weight_gradient"_name, perturbed, gradients[part]);
    changed.call("sub_"_name, exact.at(part));
    errors.deliver(source, weight_edge(rerun), std::move(changed));
  }
}

void inject_by_weight_gradient(const Rerun& rerun, std::size_t field, ErrorSource source, Errors& errors) {
  if (rerun.saved(field).storage->id() != source.number)
    return inject_by_difference(rerun, field, source, errors);
  const Object error = rerun.error_in(field, true);
  const Object layer = rerun.layer();
  for (const Object& gradient : by_feature(rerun, rerun.gradients().front())) {
    errors.deliver(source, weight_edge(rerun), layer.call("weight_gradient"_name, error, gradient));
  }
}

bool is_among_widest(const Rerun& rerun, const Errors& errors) {
  return rerun.visited().has_gradient && errors.sizes().is_among_widest(count_of(rerun.gradients().front()));
}

/// Those that are needed again are restored again.
void drop_restored_copies(const Rerun& rerun) {
  for (std::size_t field = 0; field < rerun.visited().fields.size(); ++field) {
    if (const auto storage = rerun.saved(field).storage) storage->offer(true);
  }
}

/// One factor at a time, which takes half the memory of running the node. Returns false for other nodes.
bool carry_through_product(const Rerun& rerun, Errors& errors) {
  const VisitedNode visited = rerun.visited();
  const auto has = [&](std::string_view name) {
    return std::ranges::find(visited.fields, name, &VisitedField::name) != visited.fields.end();
  };
  if (!rerun.node().op->is(trait::multiplies) || !has("self") || !has("other") ||
      !is_among_widest(rerun, errors)) {
    return false;
  }
  drop_restored_copies(rerun);
  const Object error = errors.take(rerun.number()).at(0);
  for (const std::size_t input : {0U, 1U}) {
    Object carried = error.call("mul"_name, rerun.value(input == 0 ? "other" : "self"));
    drop_restored_copies(rerun);
    carried = rerun.fit(carried, input);
    errors.deliver({ErrorSource::Kind::node, rerun.number()}, rerun.node().inputs.at(input),
                   std::move(carried));
  }
  pass_on(rerun, {}, errors);
  return true;
}

void inject_by_product(const Rerun& rerun, const Perturbation& factor, ErrorSource source, Errors& errors) {
  if (is_among_widest(rerun, errors)) drop_restored_copies(rerun);
  const std::size_t field = factor.fields.front();
  const Object& exact = rerun.results().at(factor.input);
  // The node's own result spares the memory of the exact factor.
  const bool by_difference = is_differentiable(exact);
  Object error = by_difference ? rerun.perturbed({&field, 1}).front().second : rerun.error_in(field, false);
  error = arithmetic().call("multiply"_name, error, rerun.gradients().front());
  error = rerun.fit(error, factor.input);
  if (by_difference) error = arithmetic().call("add"_name, error, exact, -1);
  errors.deliver(source, rerun.node().inputs.at(factor.input), std::move(error));
}

void inject_by_rerun(const Rerun& rerun, const Perturbation& perturbation, ErrorSource source,
                     Errors& errors) {
  Gradients changes = rerun.run(rerun.gradients(), rerun.perturbed(perturbation.fields));
  for (std::size_t input = 0; input < changes.size(); ++input) {
    const Object& exact = rerun.results().at(input);
    const bool has_both = !changes[input].is_none() && is_differentiable(exact);
    changes[input] = has_both ? arithmetic().call("add"_name, changes[input], exact, -1) : Object::none();
  }
  send(rerun, source, std::move(changes), errors);
}

void inject(const Rerun& rerun, const Perturbation& perturbation, Errors& errors) {
  const std::size_t field = perturbation.fields.front();
  const ErrorSource source{ErrorSource::Kind::record, rerun.probed_record(field)};
  switch (perturbation.way) {
    case Perturbation::Way::weight_gradient:
      return inject_by_weight_gradient(rerun, field, source, errors);
    case Perturbation::Way::product:
      return inject_by_product(rerun, perturbation, source, errors);
    case Perturbation::Way::rerun:
      return inject_by_rerun(rerun, perturbation, source, errors);
  }
}

/// The one input whose error is still `width` values wide. Past a layer or a fork it is so by coincidence,
/// and to follow it down a residual stream would leave an error waiting at every block.
std::optional<std::size_t> input_to_follow(const Node& node, const Gradients& carried, std::uint64_t width) {
  const auto is_wide = [&](const Object& error) { return !error.is_none() && count_of(error) == width; };
  if (node.op->weight || std::ranges::count_if(carried, is_wide) != 1) return std::nullopt;
  return static_cast<std::size_t>(std::ranges::find_if(carried, is_wide) - carried.begin());
}

}  // namespace

std::vector<Object> with_gradients(const Errors::Arrived& arrived, const Gradients& gradients) {
  std::vector<Object> pairs;
  for (const auto& [slot, error] : arrived) {
    if (is_differentiable(gradients.at(slot))) pairs.push_back(python::make_tuple(error, gradients[slot]));
  }
  return pairs;
}

Gradients guess_errors(const std::vector<Object>& known, Gradients gradients) {
  std::ranges::replace_if(gradients, std::not_fn(is_differentiable), Object::none());
  return arithmetic().call("guess_carried"_name, known, gradients).as<Gradients>();
}

void pass_on(const Rerun& rerun, Gradients carried, Errors& errors) {
  const ErrorSource source{ErrorSource::Kind::node, rerun.number()};
  if (hides_error(rerun)) lose_error(source);
  send(rerun, source, std::move(carried), errors);
  Core::Locked(tap().core).sampler().finish_node(rerun.number());
}

void carry_errors(const Rerun& rerun, Errors& errors) {
  if (!errors.await(rerun.number()) || !rerun.is_possible() || rerun.has_changed_tensor()) return;
  if (carry_through_product(rerun, errors)) return;
  const auto convolved = convolved_field(rerun);
  const std::size_t parts = convolved ? parts_to_carry(rerun, *convolved, errors) : 1;
  Gradients carried;
  if (parts == 1) {
    carried = rerun.run(laid_out_as_gradients(rerun, errors.take(rerun.number())));
  } else if (rerun.results().empty()) {
    return;
  } else {
    carried = rerun.layer()
                  .call("carry_in_parts"_name, errors.take(rerun.number()).at(0),
                        rerun.value(convolved.value()), rerun.results(), parts)
                  .as<Gradients>();
  }
  pass_on(rerun, std::move(carried), errors);
}

void deliver_at_once(const PassGraph& pass, ErrorSource source, Input edge, Object error, Errors& errors) {
  const std::uint64_t width = count_of(error);
  while (errors.arrive(source, edge, error)) {
    const NodeNumber number = edge.node;
    const Object results = pass.object(number).lookup_optional("_input_metadata");
    Gradients carried;
    if (results && results.size() == 1 && !errors.await(number)) {
      const Rerun rerun(pass, number, {error}, {});
      if (rerun.is_possible() && !rerun.has_changed_tensor()) carried = rerun.run(rerun.gradients());
    }
    if (carried.empty()) return errors.hold(edge, std::move(error));
    error = {};
    source = {ErrorSource::Kind::node, number};
    const auto followed = input_to_follow(pass.node(number), carried, width);
    if (followed) {
      edge = pass.node(number).inputs.at(*followed);
      error = std::exchange(carried[*followed], Object::none());
    }
    for (std::size_t input = 0; input < carried.size(); ++input) {
      errors.deliver(source, pass.node(number).inputs.at(input), std::move(carried[input]));
    }
    if (!error) return;
  }
}

void measure_noise(const Rerun& rerun, Errors& errors) {
  carry_errors(rerun, errors);
  if (errors.await(rerun.number())) {
    Gradients carried =
        guess_errors(with_gradients(errors.take(rerun.number()), rerun.gradients()), rerun.results());
    pass_on(rerun, std::move(carried), errors);
  }
  const VisitedNode visited = rerun.visited();
  if (const auto input = layer_input(visited)) add_variance(rerun, *input);
  for (const Perturbation& perturbation : perturbations_of(visited)) inject(rerun, perturbation, errors);
}

void add_split(const PassGraph& pass, const Input& leaf, const Object& split) {
  if (split.is_none()) return;
  const DenseValues dense(split);
  with_core(dense.buffer().size,
            [&](const Core::Locked& core) { core.sampler().add_split(pass.name_of(leaf), dense.values()); });
}

}  // namespace comet::pytorch
