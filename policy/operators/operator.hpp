// What is known about one operator. table.cpp has a row for each.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "policy/place.hpp"

namespace comet {

/// Who names an operator.
enum class Vocabulary : std::uint8_t {
  autograd,  ///< The class of a backward node, without its suffix: "Relu" for ReluBackward0.
  fx,        ///< The ATen or prims operator that a node of a compiled graph calls, without its overload.
  cudnn,     ///< The mode of a layer, as cuDNN's headers name it; or its calls' prefix, if it has no mode.
};

namespace trait {

/// Facts about an operator, to be combined with `|`.
enum Trait : std::uint32_t {
  /// Its result is its first input in another layout.
  rearranges = 1U << 0,
  /// Its result is its first input in another type.
  casts = 1U << 1,
  /// Each value of its result depends on one value of each input, or on a few neighbours. The two traits
  /// above
  /// imply it.
  value_by_value = 1U << 2,
  /// Its slope follows from its result, and vanishes as that nears 1; or 0 if it is `positive`, and else -1.
  saturates = 1U << 3,
  /// Its slope jumps somewhere, as ReLU's does.
  kink = 1U << 4,
  /// A small change of its input changes its result little, although no saved field has a role that says so.
  continuous = 1U << 5,
  /// Its result is never negative.
  positive = 1U << 6,
  /// Its result is positive if its inputs are.
  keeps_positive = 1U << 7,
  /// It multiplies its two inputs, value by value.
  multiplies = 1U << 8,
  /// It raises its input to the setting `exponent`.
  power = 1U << 9,
  /// After a product it is part of a formula that is written out, such as GELU's, which may multiply its
  /// saturated slope by thousands.
  delicate_after_product = 1U << 10,
  /// In place, it saves a copy of its input. That copy's node takes the next number, and leads nowhere.
  copies_input_in_place = 1U << 11,
  /// Its backward may write to what it saved.
  writes_saved = 1U << 12,
  /// Its backward must not be run a second time.
  runs_once = 1U << 13,
  /// A normalisation whose weight has one value for each channel, and not one for each value of a group.
  scales_channels = 1U << 14,
  /// It mixes many values, with weights of both signs. What lies between two layers is a formula.
  layer = 1U << 15,
  /// Its last two inputs are matrices or vectors, which it multiplies.
  matrix_product = 1U << 16,
  /// Its results span orders of magnitude where its input's do not, or where that nears its pole.
  spreads = 1U << 17,
  /// It sums or averages over the dimensions `dim`; or it does so with its input's squares, as a norm does.
  reduces = 1U << 18,
  reduces_squares = 1U << 19,
  negates = 1U << 30,
  /// Some rows of its inputs give the same rows of its result. Only a row with a `replay` need say so.
  by_rows = 1U << 31,

  // A compiled graph writes formulas out in plain operators. These traits say what each does there.

  /// Its result shares its input's memory, and only the strides of that input decide whether it can.
  reshapes = 1U << 20,
  adds = 1U << 21,
  subtracts = 1U << 22,
  /// Each value of its result is that of one input or another.
  selects = 1U << 23,
  /// Its result is one input times a factor that the others give.
  scales = 1U << 24,
  /// Its result says on which side of a threshold each value lies.
  compares = 1U << 25,
  /// It is an exponential, or finds the maximum that softmax subtracts before one.
  softmax_part = 1U << 26,
  /// It has several results, and the first is never negative.
  first_result_positive = 1U << 27,
  /// It sums over the dimensions in its argument `dim`.
  sums = 1U << 28,
  /// It is a product of two matrices and nothing more, and so is linear in each.
  bilinear = 1U << 29,
};

}  // namespace trait

/// What it takes to run an operator again.
enum class Cost : std::uint8_t {
  slight,
  /// Batch norm, and the kinks and pools of feature maps. A cheap recipe may follow them back to one map. In
  /// a block they count as costly, so that its input need not be sampled through them.
  moderate,
  high,  ///< Products, convolutions and attention.
};

/// The role of some of the tensors that an operator saves.
struct SavedFields {
  std::string_view names;  ///< As in PyTorch's schemas and cuDNN's headers, or "*" for all.
  Role role = Role::delicate;
};

/// Lists of names are separated by spaces. A name that ends in '*' stands for all that start with it.
struct Operator {
  std::string_view autograd, fx, cudnn;
  /// Other fields are `delicate`; or `opaque`, if this is empty.
  std::initializer_list<SavedFields> saved;
  std::uint32_t traits = 0;
  /// The input near whose pole its slope has no limit.
  std::optional<std::size_t> pole;
  /// The input that is a layer's weight.
  std::optional<std::size_t> weight;
  /// The arguments other than tensors that its roles depend on. A tap reads them for each node.
  std::string_view settings;
  /// A result, of bytes, that is saved but may be dropped: running the first of `fx` on the saved arguments
  /// gives it back.
  std::string_view computed_again;
  /// The saved fields that hold a normalisation's mean, if it subtracts one, and then its inverse deviation.
  std::string_view statistics;
  /// The arguments other than tensors that a sample needs to compute a layer's gradients, in the order of the
  /// schema. Unlike `settings`, they are read only in a sample.
  std::string_view layer_arguments;
  /// The call that computes its result again: ATen's operator, and then its arguments.
  /// - `@self` is its next tensor input. If the node saved that, it did so under this name.
  /// - `@*` is all its tensor inputs, as a list.
  /// - `+bias` is its next tensor input too, but one that the node never saves.
  /// - `&running_mean` is a copy of a saved tensor, since the operator writes to it.
  /// - `dim` is an argument that the node saved, and `?` a number that it did not.
  /// - `#shape`, `#dtype`, `#keep_scale`, `#zero` and `#true`: see policy/recipes/recipe.hpp.
  /// One that ends in `=` is passed by keyword.
  std::string_view replay;
  Cost cost = Cost::slight;  ///< Of `replay`.
  /// The role of a saved tensor that a compiled backward graph passes to it. `saved` says that only for an
  /// operator which is itself a backward formula, such as convolution_backward.
  Role operand = Role::unknown;

  /// Whether it has any of these traits.
  [[nodiscard]] bool is(std::uint32_t any_of) const { return (traits & any_of) != 0; }
  /// The usual one. See policy/graph/readers.hpp for what may change it.
  [[nodiscard]] Role role_of(std::string_view field) const;
  [[nodiscard]] std::string_view names_in(Vocabulary vocabulary) const;
};

/// Every row of the table.
std::span<const Operator> operators();

/// For a name that has no row, an operator of which nothing good is assumed.
const Operator& find_operator(Vocabulary vocabulary, std::string_view name);
const Operator& unlisted_operator();

/// The names in a list.
std::vector<std::string_view> split_names(std::string_view names);

}  // namespace comet
