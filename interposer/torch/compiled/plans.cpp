#include "interposer/torch/compiled/plans.hpp"

#include <utility>

#include "interposer/torch/compiled/fx_nodes.hpp"
#include "policy/compiled/masks.hpp"
#include "policy/compiled/probe_plan.hpp"
#include "policy/compiled/storage.hpp"

namespace comet::pytorch {
namespace {

using python::Object;
using python::operator""_name;
using Objects = std::vector<Object>;

struct Attribute : std::pair<python::Name, Object> {
  template <class T>
  Attribute(python::Name name, const T& value) : pair(name, Object::from(value)) {}
};

Object make_namespace(std::initializer_list<Attribute> attributes) {
  Object made = Object::import("types").call("SimpleNamespace"_name);
  for (const auto& attribute : attributes) made.set_attr(attribute.first, attribute.second);
  return made;
}

Object plan_masks(const Object& forward_facts, const Object& backward_facts, std::size_t visible) {
  const FxNodes forward(forward_facts);
  const FxNodes backward(backward_facts);
  const auto plan = compiled::plan_masks({forward.traced(), backward.traced(), visible});
  Objects masks;
  for (const compiled::MovedMask& mask : plan.masks) {
    masks.push_back(make_namespace({{"node"_name, backward[mask.recipe.back()]},
                                    {"recipe"_name, backward[mask.recipe]},
                                    {"before"_name, forward[mask.before]}}));
  }
  return make_namespace({{"masks"_name, masks}, {"unread"_name, backward[plan.unread]}});
}

Object to_python(const compiled::StoredTensor& stored, const FxNodes& forward, const FxNodes& backward) {
  Objects views;
  Objects placeholders;
  for (const compiled::SavedValue& view : stored.views) {
    views.push_back(forward[view.node]);
    placeholders.push_back(backward[view.placeholder.value()]);
  }
  Objects readers;
  for (const auto& [op, role] : stored.readers) readers.push_back(python::make_tuple(op, name_of(role)));
  return make_namespace({{"node"_name, forward[stored.node]},
                         {"producer"_name, forward[stored.producer]},
                         {"views"_name, views},
                         {"placeholders"_name, placeholders},
                         {"needed_at"_name, backward[stored.needed_at]},
                         {"readers"_name, readers}});
}

Objects plan_storage(const Object& forward_facts, const Object& backward_facts, std::size_t visible,
                     const std::vector<std::size_t>& weights) {
  const FxNodes forward(forward_facts);
  const FxNodes backward(backward_facts);
  const compiled::GraphPair graphs{forward.traced(), backward.traced(), visible};
  Objects plan;
  for (const auto& stored : compiled::tensors_to_store(graphs, {weights.begin(), weights.end()})) {
    plan.push_back(to_python(stored, forward, backward));
  }
  return plan;
}

Objects calls_of(const compiled::Step& step, const FxNodes& nodes) {
  Objects calls;
  for (const compiled::Call& call : step.calls) {
    calls.push_back(make_namespace({{"node"_name, nodes[call.node]},
                                    {"as_reshape"_name, call.as_reshape},
                                    {"dropped"_name, nodes[call.dropped]}}));
  }
  return calls;
}

/// A dict, from each dimension to where it lies in the results.
Object axes_of(const compiled::Step& step) {
  Objects items;
  for (const auto& [dimension, in_results] : step.axes)
    items.push_back(python::make_tuple(dimension, in_results));
  return Object::import("builtins").call("dict"_name, items);
}

Objects carries_of(const compiled::ProbeStep& step, const FxNodes& nodes) {
  using enum compiled::Carry::Method;
  Objects carries;
  for (const compiled::Carry& carry : step.carries) {
    carries.push_back(make_namespace({{"source"_name, nodes[carry.source]},
                                      {"is_view"_name, carry.method == view},
                                      {"is_difference"_name, carry.method == difference},
                                      {"is_last"_name, carry.is_last},
                                      {"reached"_name, nodes[carry.reached]}}));
  }
  return carries;
}

Object to_python(const compiled::ProbeStep& planned, const FxNodes& nodes) {
  Objects gradients;
  for (const auto& [node, index] : planned.gradients)
    gradients.push_back(python::make_tuple(nodes[node], index));
  Object weight_gradient;
  if (const auto& layer = planned.weight_gradient) {
    weight_gradient =
        python::make_tuple(nodes[layer->gradient.node], layer->gradient.index, layer->of_convolution);
  }
  return make_namespace({{"calls"_name, calls_of(planned.step, nodes)},
                         {"inputs"_name, nodes[planned.step.inputs]},
                         {"results"_name, nodes[planned.step.results]},
                         {"axes"_name, axes_of(planned.step)},
                         {"unpacks"_name, planned.unpacks},
                         {"weight_gradient"_name, weight_gradient},
                         {"carries"_name, carries_of(planned, nodes)},
                         {"gradients"_name, gradients},
                         {"dropped"_name, nodes[planned.dropped]}});
}

Objects plan_probe(const Object& backward_facts) {
  const FxNodes backward(backward_facts);
  Objects plan;
  for (const auto& step : compiled::plan_probe(backward.traced())) plan.push_back(to_python(step, backward));
  return plan;
}

Object choose_slices(const std::vector<std::int64_t>& shape, const std::vector<std::size_t>& dimensions) {
  const auto slices = compiled::choose_slices(shape, dimensions);
  if (!slices) return Object::none();
  return make_namespace({{"dim"_name, slices->dimension}, {"bounds"_name, slices->bounds}});
}

}  // namespace

void define_compiled_plans(const python::Module& module) {
  module.define<&plan_masks>("plan_masks");
  module.define<&plan_storage>("plan_storage");
  module.define<&plan_probe>("plan_probe");
  module.define<&choose_slices>("choose_slices");
}

}  // namespace comet::pytorch
