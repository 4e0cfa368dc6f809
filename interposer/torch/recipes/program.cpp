#include "interposer/torch/recipes/program.hpp"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "interposer/torch/pytorch/unseen.hpp"

namespace comet::pytorch {
namespace {

using Kind = Program::Argument::Kind;

struct Result {
  Object tensor;
  std::size_t readers_left = 0;
};

/// The last reader takes a result away, so that its memory is free after that call.
Object value_of(const Program::Argument& argument, std::span<const Object> sources,
                std::vector<Result>& results, double unknown) {
  switch (argument.kind) {
    case Kind::source:
      return sources[argument.index];
    case Kind::result: {
      Result& result = results.at(argument.index);
      return --result.readers_left == 0 ? std::exchange(result.tensor, {}) : result.tensor;
    }
    case Kind::unknown:
      return Object::from(unknown);
    case Kind::value:
      break;
  }
  return argument.value;
}

Object storage_of(const Object& tensor) { return tensor.call("untyped_storage"_name); }

}  // namespace

Program Program::for_lossy_sources() const {
  Program changed = *this;
  for (Call& call : changed.calls) {
    if (!call.arguments_if_lossy.empty()) call.arguments = std::exchange(call.arguments_if_lossy, {});
  }
  return changed;
}

Object Program::run(std::span<const Object> sources, double unknown) const {
  With scope;
  scope.enter(
      internals().c_module.attr("_DisableAutocast"_name)());  // The casts that it made are among the calls.
  std::vector<Result> results;
  for (const Call& call : calls) {
    std::vector<Object> list;
    std::vector<Object> positional;
    const Object keywords = python::make_dict({});
    for (const Argument& argument : call.arguments) {
      Object value = value_of(argument, sources, results, unknown);
      if (!argument.keyword) {
        (argument.is_in_list ? list : positional).push_back(std::move(value));
      } else if (PyDict_SetItem(keywords.get(), argument.keyword.get(), value.get()) != 0) {
        throw python::Error();
      }
    }
    if (!list.empty()) positional.insert(positional.begin(), Object::from(list));
    const Object result = call.function.apply(Object::from(positional), keywords);
    const bool has_parts = !result.inherits(internals().tensor_class);
    results.push_back({has_parts ? result.as<std::vector<Object>>().at(call.part) : result, call.readers});
  }
  scope.exit();
  return std::move(results.back().tensor);
}

Object Program::run_as(const Layout& layout, std::span<const Object> sources, double unknown) const {
  Object result = run(sources, unknown);
  const Layout found(result);
  if (found.shape != layout.shape) throw std::runtime_error("a recipe's result has another shape");
  const Object memory = storage_of(result);
  const bool is_own = std::ranges::none_of(
      sources, [&](const Object& source) { return address_of(storage_of(source)) == address_of(memory); });
  if (is_own && found.type == layout.type && found.strides == layout.strides &&
      found.fills(memory.call("nbytes"_name).as<std::size_t>())) {
    return result;
  }
  return result.attr("new_empty_strided"_name)
      .apply(python::make_tuple(layout.shape, layout.strides),
             python::make_dict({{"dtype"_name, layout.type->dtype}}))
      .call("copy_"_name, result);
}

}  // namespace comet::pytorch
