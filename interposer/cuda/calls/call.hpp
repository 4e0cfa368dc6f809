// A hooked call's arguments, and the way on to the real function.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <type_traits>

#include "interposer/cuda/calls/signatures.hpp"
#include "interposer/cuda/hooks/hooks.hpp"
#include "runtime/cuda/driver.hpp"

namespace comet::tap {

class Call {
 public:
  /// Of `hooks[index]`.
  Call(std::size_t index, void* real, const Frame& frame);

  [[nodiscard]] const Hook& hook() const { return hook_; }
  [[nodiscard]] std::span<const Parameter> parameters() const { return parameters_; }
  [[nodiscard]] bool has(Meaning meaning) const { return index_of(meaning) < parameters_.size(); }

  /// The argument for one of `parameters`. That for a double reads as 0.
  template <class T = std::uint64_t>
  [[nodiscard]] T get(std::size_t index) const {
    if constexpr (std::is_pointer_v<T>) {
      return reinterpret_cast<T>(arguments_[index]);
    } else {
      return static_cast<T>(arguments_[index]);
    }
  }

  /// The first argument with that meaning; 0 if there is none.
  template <class T = std::uint64_t>
  [[nodiscard]] T get(Meaning meaning) const {
    return has(meaning) ? get<T>(index_of(meaning)) : T{};
  }

  /// The stream that the call names or implies, or that its handle holds.
  [[nodiscard]] CUstream_st* stream() const;

  /// Another function of the library that the call goes to. Throws if it has none. It may take the
  /// loader's lock, as may `stream`.
  template <class Function>
  [[nodiscard]] Function* sibling(const char* symbol) const {
    return reinterpret_cast<Function*>(find_sibling(symbol));
  }

  /// Calls the real function, and returns its status.
  [[nodiscard]] int pass_on() const;

 private:
  [[nodiscard]] std::size_t index_of(Meaning meaning) const {
    return static_cast<std::size_t>(std::ranges::find(parameters_, meaning, &Parameter::meaning) -
                                    parameters_.begin());
  }
  [[nodiscard]] void* find_sibling(const char* symbol) const;
  [[nodiscard]] CUstream_st* stream_of_handle() const;

  const Hook& hook_;
  std::span<const Parameter> parameters_;
  void* real_;
  const Frame& frame_;
  std::array<std::uint64_t, most_parameters> arguments_{};
  std::array<std::uint64_t, most_parameters> words_{};  ///< The same without the doubles, as they are passed.
};

}  // namespace comet::tap
