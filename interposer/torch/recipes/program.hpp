// A recipe's operators, as calls to PyTorch that need the autograd graph no longer.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "interposer/torch/pytorch/layout.hpp"

namespace comet::pytorch {

struct Program {
  struct Argument {
    enum class Kind : std::uint8_t { value, source, result, unknown };

    Kind kind = Kind::value;
    Object value;
    std::size_t index = 0;  ///< Of a source, or of an earlier call.
    Object keyword;         ///< Empty if it goes by position.
    bool is_in_list = false;
  };

  struct Call {
    Object function;
    std::vector<Argument> arguments;
    std::uint32_t part = 0;                      ///< Which result is taken, if there are several.
    std::size_t readers = 0;                     ///< Arguments of later calls that it is.
    std::vector<Argument> arguments_if_lossy{};  ///< Empty if they are the same.
  };

  /// It gives the same values to within rounding, and no bias once the sources have an error.
  [[nodiscard]] Program for_lossy_sources() const;

  /// The last call's result, which may share memory with a source. It needs `Unseen`.
  [[nodiscard]] Object run(std::span<const Object> sources, double unknown) const;
  /// The same, in a storage of its own that it fills as `layout` says.
  [[nodiscard]] Object run_as(const Layout& layout, std::span<const Object> sources, double unknown) const;

  std::vector<Call> calls;
};

}  // namespace comet::pytorch
