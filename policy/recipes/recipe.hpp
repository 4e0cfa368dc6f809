// A recipe is a few operators that make a saved tensor from other saved tensors, weights and constants.
// A tensor that has one is not stored, but computed again in backward.
//
// The graph does not show everything: an operator under no_grad, a write through `.data` and an added
// constant leave no trace in it. So a recipe is only a guess until it has been proved on the real tensor; see
// trust.hpp.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "config/settings.hpp"
#include "policy/graph/graph.hpp"

namespace comet {

/// How far back recipes may go.
enum class Reach : std::uint8_t {
  none,
  cheap,   ///< Through cheap operators, or one light convolution.
  blocks,  ///< Through costly ones too, as far as the input of a block.
};

/// The farthest that they may ever go under this policy.
Reach farthest_reach(const Settings& settings);

/// A recipe costs the host several calls of operators, which is more than the codec needs for a smaller
/// tensor.
inline constexpr std::size_t smallest_recomputed = std::size_t{64} << 10;

/// Whether a recipe had better copy a source that is not stored, such as a norm's weight, than depend on it.
inline bool is_worth_copying(std::size_t source_bytes, std::size_t target_bytes) {
  return source_bytes <= smallest_recomputed && source_bytes <= target_bytes / 8;
}

/// A light convolution runs on a copy of its weight, which a script may change before backward. Beyond this
/// share of the result, its copies would take as much room as storing the result does.
inline bool are_light_copies(std::size_t copied_bytes, std::size_t result_bytes) {
  return copied_bytes <= result_bytes / 16;
}

/// Whether a convolution takes about as long as coding its result would, and reads far less than it writes.
/// Each value of its result sums `fan_in` products, which up to this many a processor does as fast as it
/// moves the value.
inline bool is_light_convolution(std::size_t fan_in, std::size_t input_bytes, std::size_t result_bytes) {
  return fan_in <= 256 && result_bytes >= 2 * input_bytes;
}

/// One argument of one of a recipe's operators.
struct Operand {
  enum class Kind : std::uint8_t {
    step,         ///< The result of the step `index`, whose node is this one's input number `input`.
    field,        ///< The tensor or number that this node saved as `name`.
    saved_value,  ///< Its input number `input`, which another node saved.
    parameter,    ///< Its input number `input`.
    scratch,      ///< A copy of the tensor that this node saved as `name`.
    frozen_bias,  ///< The bias of the module that holds this node's weight, which no node saved; or none.
    held,         ///< The tensor `index` among those that the running module holds.
    setting,      ///< The argument `name` that this node saved.
    shape,        ///< Of this node's result.
    type,         ///< The same.
    keep_scale,   ///< 1 / (1 - p), for this node's setting `p`.
    zero,
    yes,
    unknown,  ///< A number that no node saved.
  };

  Kind kind = Kind::unknown;
  std::string_view name;
  bool is_keyword = false;  ///< Whether it is passed by `name`.
  bool is_in_list = false;  ///< The operands of which this holds are one argument together, the first.
  std::size_t input = 0, index = 0;
};

struct RecipeStep {
  const Operator* op = nullptr;
  std::string_view function;  ///< ATen's operator, with its overload.
  Input result;               ///< The node that it stands for, and which of its results is taken.
  std::vector<Operand> operands;
};

/// What a recipe costs, and does to the error of its sources. The cheapest comes first.
enum class RecipeKind : std::uint8_t {
  cheap,
  /// It has a ReLU or a pool. Their results are sparse or small, so storing them may take less than the finer
  /// source that the recipe needs.
  optional,
  light_convolution,  ///< Just one, if the tap finds that `is_light_convolution`.
  convolution,        ///< Just one, in a block.
  probabilities,      ///< It is costly, and ends in a softmax.
  costly,             ///< Any other that goes through a block's layers.
};

inline bool is_costly(RecipeKind kind) { return kind >= RecipeKind::convolution; }
/// Whether it may read a layer's weight.
inline bool runs_layer(RecipeKind kind) { return kind >= RecipeKind::light_convolution; }

/// Along what a part of a recipe's sources gives the same part of its result.
enum class Slicing : std::uint8_t {
  none,
  rows,      ///< With the same bits.
  samples,   ///< Those of the first source. The rest are weights.
  channels,  ///< Those of the first source. The rest have a value for each.
};

struct Recipe {
  /// Each reads only earlier ones. The last gives the tensor, perhaps in another layout or type.
  std::vector<RecipeStep> steps;
  Reach reach = Reach::cheap;  ///< That it was planned with.

  /// The same for recipes of the same kind, of the same operators on the same kinds of operand.
  [[nodiscard]] std::uint64_t signature() const;
  [[nodiscard]] RecipeKind kind() const;
  [[nodiscard]] Slicing slicing() const;
  /// Whether a mask of its result's positive values would undo all that an error does to its signs.
  [[nodiscard]] bool ends_in_relu() const;
  /// The operator that takes a number which no node saved. A recipe has at most one.
  [[nodiscard]] const Operator* reader_of_unknown() const;
};

/// Says whether a result is at hand, exactly as a node saved it.
using IsSaved = std::function<bool(const Input&)>;

/// The shortest recipe for `target`, which goes back no further than to the nearest saved tensors.
std::optional<Recipe> plan_recipe(const Graph& graph, const Input& target, const IsSaved& is_saved,
                                  Reach reach = Reach::cheap);

/// A tensor that a module holds, or one that is saved within it.
struct TensorFacts {
  std::vector<std::int64_t> shape;
  bool is_float = false;
};

/// A frozen weight leaves no trace in the graph. If the running module holds just one tensor of the target's
/// shape, this guesses that the target is a cast of it; or, if that holds integers, its product with a scale.
std::optional<Recipe> plan_weight_copy(std::span<const std::int64_t> target_shape,
                                       std::span<const TensorFacts> held);

/// What the unknown number that `op` takes may be, likeliest first. `offset` is by how much the real tensor
/// exceeds the recipe's result when that number is 0.
std::vector<double> guesses_for(const Operator& op, double offset);

}  // namespace comet
