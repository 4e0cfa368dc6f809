#include "interposer/torch/sampling/coordinates.hpp"

#include "interposer/torch/hooks/streams.hpp"
#include "interposer/torch/hooks/tap.hpp"
#include "interposer/torch/sampling/tensors.hpp"
#include "policy/probe/parameters.hpp"
#include "policy/probe/visits.hpp"

namespace comet::pytorch {

Coordinates::Batch& Coordinates::batch_for(const Object& gradient) {
  const TorchDevice& device = TorchDevice::of(gradient);
  Batch& batch = by_stream_[{device.number(), device.current_stream()}];
  if (device.is_cuda() && !batch.stream) {
    batch.stream = internals().torch.attr("cuda"_name).call("current_stream"_name, device.number());
  }
  return batch;
}

void Coordinates::add(const PassGraph& pass, NodeNumber number, const std::vector<Object>& results) {
  const std::vector<Input>& inputs = pass.node(number).inputs;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    const auto leaf = leaf_behind(pass.graph(), inputs[index]);
    if (!leaf || !is_measurable(results.at(index))) continue;
    const Object& gradient = results[index];
    const std::uint64_t size = count_of(gradient);
    Object values = arithmetic().call("coordinates"_name, gradient, coordinate_stride(size));
    Batch& batch = batch_for(gradient);
    batch.parts.push_back(
        {pass.name_of(*leaf), leaf->node, size, count_of(values), leaf->kind == Input::Kind::leaf});
    batch.values.push_back(std::move(values));
  }
}

void Coordinates::send() {
  for (auto& [key, batch] : std::exchange(by_stream_, {})) {
    With scope;
    if (batch.stream) scope.enter(internals().torch.attr("cuda"_name).call("stream"_name, batch.stream));
    const DenseValues all(internals().torch.call("cat"_name, batch.values));
    Core::Locked(tap().core).sampler().add_gradients(std::move(batch.parts), all.buffer());
    scope.exit();
  }
}

}  // namespace comet::pytorch
