// A hooked call's arguments, and the way on to the real function.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "interposer/cuda/hooks/hooks.hpp"

namespace comet::tap {

class Call {
 public:
  Call(const Hook& hook, void* real, const Frame& frame) : hook_(hook), real_(real), frame_(frame) {
    const auto* on_stack = reinterpret_cast<const std::uint64_t*>(&frame + 1);
    for (std::size_t index = 0; hook.signature[index] != 0; ++index) {
      words_[index] = index < frame.words.size() ? frame.words[index] : on_stack[index - frame.words.size()];
    }
  }

  [[nodiscard]] const Hook& hook() const { return hook_; }
  /// The real function.
  [[nodiscard]] void* real() const { return real_; }

  /// Doubles are not counted.
  template <class T = std::uint64_t>
  [[nodiscard]] T get(std::size_t index) const {
    if constexpr (std::is_pointer_v<T>) {
      return reinterpret_cast<T>(words_[index]);
    } else {
      return static_cast<T>(words_[index]);
    }
  }

  /// On x86-64 a function ignores arguments beyond its own, so one type serves every hook.
  [[nodiscard]] int pass_on() const { return pass_on(std::make_index_sequence<most_words>()); }

 private:
  static constexpr std::size_t most_words = 30;

  template <std::size_t... Index>
  int pass_on(std::index_sequence<Index...> /*indices*/) const {
    using Function = int (*)(double, double, decltype(Index)...);
    return reinterpret_cast<Function>(real_)(frame_.doubles[0], frame_.doubles[1], words_[Index]...);
  }

  const Hook& hook_;
  void* real_;
  const Frame& frame_;
  std::array<std::uint64_t, most_words> words_{};
};

}  // namespace comet::tap
