#include "interposer/torch/sampling/draws.hpp"

#include <algorithm>
#include <exception>
#include <string>

namespace comet::pytorch {
namespace {

/// Empty if there is none.
Object generator_for(std::span<const Object> gradients) {
  const auto first = std::ranges::find_if_not(gradients, &Object::is_none);
  if (first == gradients.end()) return {};
  const Object device = first->attr("device"_name);
  const auto type = device.attr("type"_name).as<std::string>();
  if (type == "cpu") return internals().torch.attr("default_generator"_name);
  if (type != "cuda") return {};
  return internals().torch.lookup("cuda.default_generators")[device.attr("index"_name).as<std::size_t>()];
}

/// Only if it has changed, since setting it also reseeds the dropout of cuDNN's RNNs.
void put_back(const Object& generator, const Object& state) {
  if (internals().torch.call("equal"_name, state, generator.call("get_state"_name)).as<bool>()) return;
  generator.call("set_state"_name, state);
}

}  // namespace

bool can_undo_draws() { return Object::import("threading").call("active_count"_name).as<int>() == 1; }

void without_draws(std::span<const Object> gradients, const std::function<void()>& work) {
  const Object generator = generator_for(gradients);
  if (!generator) return work();
  const Object state = generator.call("get_state"_name);
  try {
    work();
  } catch (const std::exception&) {
    put_back(generator, state);
    throw;
  }
  put_back(generator, state);
}

}  // namespace comet::pytorch
