#include "runtime/graph/layer_position.hpp"

#include <functional>

#include "codec/format/dither.hpp"

namespace comet {
namespace {

Site mix(Site site, std::uint64_t value) { return format::mix64(site + 0x9E3779B97F4A7C15 + value); }

Site mix(Site site, std::string_view name) { return mix(site, std::hash<std::string_view>{}(name)); }

}  // namespace

void LayerPosition::enter(const LayerCall& call) {
  ++calls_;
  direction_ = call.direction;
  uses_since_call_ = 0;
  calls_since_weights_ = call.weights ? 0 : calls_since_weights_ + 1;
  latest_weights_ = call.weights.value_or(latest_weights_);
  previous_ = current_;
  current_ = mix(mix(0, latest_weights_), calls_since_weights_);
  current_ = mix(mix(current_, call.op), static_cast<std::uint64_t>(call.direction));
  for (const std::int64_t number : call.operands)
    current_ = mix(current_, static_cast<std::uint64_t>(number));
}

void LayerPosition::enter_use(std::string_view name) {
  previous_use_ = current_use_;
  current_use_ = mix(mix(current_, ++uses_since_call_), name);
}

Site LayerPosition::of_buffer(std::size_t index) const { return mix(current_use_, index); }

Site LayerPosition::of_field(std::string_view field) const { return mix(current_, field); }

}  // namespace comet
