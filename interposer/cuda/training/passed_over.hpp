// Accounts for the activations that backward reads and that the tap never holds.
#pragma once

#include <map>
#include <string_view>
#include <tuple>
#include <vector>

#include "interposer/cuda/calls/operation.hpp"
#include "runtime/core.hpp"

namespace comet::tap {

/// Only backward tells which tensors were saved, so each step is given those of the step before.
class PassedOver {
 public:
  PassedOver(const Core::Locked& core, const Settings& settings)
      : settings_(settings), runtime_(core.runtime()), policy_(core.policy()) {}

  /// An operand of a backward call that has no record.
  void note(const Operation& operation, const Operand& operand, Reason reason);
  void begin_backward();
  void end_backward();

 private:
  struct Seen {
    const char* op;
    const char* field;
    Role role;
    Tensor tensor;
    Reason reason;
  };

  const Settings& settings_;
  Runtime& runtime_;
  Policy& policy_;
  std::map<Address, Seen> seen_;
  std::map<std::tuple<std::string_view, std::string_view, Reason>, PlaceId> places_;
  std::vector<Handle> records_;
};

}  // namespace comet::tap
