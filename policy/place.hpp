// Where in a model a tensor is saved, and what its reader does with it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "codec/spec.hpp"

namespace comet {

enum class Role : std::uint8_t {
  opaque,             ///< Read by code that can be neither understood nor probed.
  unknown,            ///< Its reader has no role, or its values are unusual; but the tap can probe it.
  shape,              ///< Its values are never read.
  interval,           ///< Only compared with constants, as by ReLU.
  window_index,       ///< Max-pool indices.
  convolution,        ///< The input of a convolution.
  linear,             ///< The input of a fully connected layer.
  product,            ///< A factor of any other product.
  batch_norm,         ///< The input of batch normalisation.
  layer_norm,         ///< The input of layer, group or RMS normalisation.
  smooth,             ///< Read by a smooth activation.
  attention,          ///< Attention's query, key, value or output.
  pointwise,          ///< Read through a logarithm or a division, so only relative error is harmless.
  checkpoint,         ///< The input of a checkpointed region, whose forward pass runs again from it.
  checkpoint_kinked,  ///< The same, where the region holds a ReLU or a max pool.
  delicate,           ///< Statistics, log-probabilities, masks, and values compared with each other.
  weight,             ///< A weight, or a copy of one.
};

std::string_view name_of(Role role);
std::optional<Role> role_named(std::string_view name);

using PlaceId = std::uint32_t;

/// The place of readers that never got a label.
inline constexpr PlaceId nowhere = 0;

/// The `field` of a place that is one of the program's own kernels, under the CUDA tap.
inline constexpr const char* kernel_field = "kernel";

struct Place {
  std::string module, source, op, field;
  Role role = Role::opaque;
};

/// One use of a saved tensor by backward.
struct Reader {
  PlaceId place = nowhere;
  Role role = Role::opaque;
  Interval interval;
  Window window;
  /// Of a layer's input: its channels, how many consecutive values share one, and its innermost extent.
  std::uint64_t channels = 0, channel_inner = 0, row_length = 0;
  bool may_write = false;       ///< Whether its backward may change the tensor.
  bool may_test_signs = false;  ///< Whether a rule's bound has to keep which values are positive.
  bool needs_sample = false;    ///< Whether its role's first bound could be unsafe here.
  /// Whether its strict role allows any error that agrees with that of the tensors that it is computed from.
  bool follows_its_source = false;
  /// Set for a recipe, and for no node: the convolution whose input it helps to make, or `nowhere`.
  std::optional<PlaceId> serves;
};

}  // namespace comet
