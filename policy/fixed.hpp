// One bound for every tensor that can bear one. With `exact` it is the lossless method.
#pragma once

#include <algorithm>

#include "policy/method.hpp"

namespace comet {

class Fixed final : public Strategy {
 public:
  explicit Fixed(const Treatment& use) : spec_(spec_for(use)) {}

  [[nodiscard]] Proposal propose(const Request& request) const override {
    return std::ranges::all_of(request.readers, bears_bound) ? Proposal{spec_} : Proposal{};
  }

 private:
  Spec spec_;
};

}  // namespace comet
