#include "interposer/torch/sampling/layers.hpp"

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <tuple>

#include "interposer/torch/hooks/tap.hpp"
#include "interposer/torch/sampling/tensors.hpp"
#include "policy/probe/visits.hpp"

namespace comet::pytorch {
namespace {

void add_layer(const LayerOperands& operands) {
  with_core(operands.input.buffer.size,
            [&](const Core::Locked& core) { core.sampler().add_layer(operands); });
}

Object momentum_of(const Rerun& rerun) {
  const auto leaf =
      leaf_behind(rerun.pass().graph(), rerun.node().inputs.at(rerun.node().op->weight.value()));
  if (!leaf) return Object::none();
  const Object parameter = rerun.pass().object(leaf->node).attr("variable"_name);
  return arithmetic().call("momentum_of"_name, parameter, rerun.weight_gradient());
}

void sample_product(const Rerun& rerun, std::size_t field) {
  const Object value = rerun.value(field);
  const Object& gradient = rerun.gradients().front();
  const Object layer = rerun.layer();
  LayerSample sample{.place = rerun.place(field), .batch = value.attr("shape"_name)[0].as<std::uint64_t>()};
  std::tie(sample.positions, sample.overlap) =
      layer.call("positions_and_overlap"_name, value, gradient).as<std::tuple<std::uint64_t, double>>();
  const DenseValues momentum(momentum_of(rerun));
  const DenseValues weight_error(layer.call("weight_gradient"_name, rerun.error_in(field, true), gradient));
  const DenseValues input(value);
  const DenseValues output_gradient(gradient);
  const DenseValues weight_gradient(rerun.weight_gradient());
  add_layer({.sample = sample,
             .input = input.values(),
             .output_gradient = output_gradient.values(),
             .weight_gradient = weight_gradient.values(),
             .weight_error = weight_error.values(),
             .momentum = momentum.buffer()});
}

/// Each of these two gives a `Groups` of comet_runtime._sampling.
Object batch_norm_groups(const Rerun& rerun, const Object& value) {
  const NormalisationFields fields = normalisation_fields(*rerun.node().op);
  Object mean = rerun.value(fields.mean);
  Object inverse = rerun.value(fields.inverse_deviation);
  if (mean.is_none() || !is_measurable(inverse)) {
    mean = rerun.value(fields.running_mean);
    inverse = arithmetic().call("inverse_deviation"_name, rerun.value(fields.running_variance),
                                rerun.layer_arguments().at(0));
  }
  return arithmetic().call("batch_norm_groups"_name, value, rerun.gradients().front(),
                           rerun.value(weight_field), mean, inverse, rerun.weight_gradient());
}

Object layer_norm_groups(const Rerun& rerun, const Object& value) {
  const Operator& op = *rerun.node().op;
  const NormalisationFields fields = normalisation_fields(op);
  return arithmetic().call("layer_norm_groups"_name, value, rerun.gradients().front(),
                           rerun.value(weight_field), rerun.value(fields.mean),
                           rerun.value(fields.inverse_deviation), op.is(trait::scales_channels));
}

void sample_normalisation(const Rerun& rerun, std::size_t field, Role role) {
  const bool is_batch_norm = role == Role::batch_norm;
  const Object groups = (is_batch_norm ? batch_norm_groups : layer_norm_groups)(rerun, rerun.value(field));
  const DenseValues input(groups.attr("input"_name));
  const DenseValues output_gradient(groups.attr("output_gradient"_name));
  const DenseValues input_gradient(rerun.results().front());
  const DenseValues scales(groups.attr("scales"_name));
  const DenseValues scale_gradients(groups.attr("scale_gradients"_name));
  const DenseValues inverses(groups.attr("inverse_deviations"_name));
  if (scale_gradients.buffer().size != scales.buffer().size ||
      inverses.buffer().size != scales.buffer().size) {
    throw std::invalid_argument("a normalisation's figures differ in number");
  }
  LayerSample sample{.place = rerun.place(field), .groups_persist = is_batch_norm};
  const bool trains_scale = is_batch_norm && is_measurable(rerun.weight_gradient());
  const DenseValues weight_gradient(trains_scale ? rerun.weight_gradient() : Object::none());
  const DenseValues momentum(trains_scale ? momentum_of(rerun) : Object::none());
  const auto run_length = groups.attr("run_length"_name).as<std::uint64_t>();
  if (is_batch_norm) {
    sample.batch = groups.attr("input"_name).attr("shape"_name)[0].as<std::uint64_t>();
    sample.positions = run_length;
  }
  add_layer({.sample = sample,
             .input = input.values(),
             .output_gradient = output_gradient.values(),
             .input_gradient = input_gradient.values(),
             .weight_gradient = weight_gradient.values(),
             .momentum = momentum.buffer(),
             .group_inner = run_length,
             .scales = scales.buffer(),
             .scale_gradients = scale_gradients.buffer(),
             .inverse_deviations = inverses.buffer()});
}

}  // namespace

void sample_layer(const Rerun& rerun) {
  const VisitedNode visited = rerun.visited();
  if (!visited.has_gradient) return;
  for (const Perturbation& perturbation : perturbations_of(visited)) {
    const std::size_t field = perturbation.fields.front();
    const Role role = visited.fields[field].role;
    if (field == layer_input(visited)) {
      sample_product(rerun, field);
    } else if (role == Role::batch_norm || role == Role::layer_norm) {
      sample_normalisation(rerun, field, role);
    }
  }
}

}  // namespace comet::pytorch
