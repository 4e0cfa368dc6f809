// Follows errors into a backward pass that a custom function runs, as a reentrant checkpoint does, and out
// again.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <vector>

#include "interposer/torch/pass_request.hpp"
#include "interposer/torch/sampling/errors.hpp"
#include "interposer/torch/sampling/rerun.hpp"

namespace comet::pytorch {

class Probe;

/// A probe's part in one nested pass.
struct NestedPass {
  std::weak_ptr<Probe> probe;
  NodeNumber function = 0;  ///< The node that runs it.
  PassGraph::Part part;
  std::vector<Object> wanted;  ///< As in its request.
  std::vector<Object> handles;
};

/// What is known of the custom functions that are running now.
class NestedErrors {
 public:
  NestedErrors(const PassGraph& pass, Errors& errors) : pass_(pass), errors_(errors) {}

  /// Before the function runs.
  void note_gradients(NodeNumber function, const Gradients& gradients) {
    functions_[function].given = gradients;
  }
  /// Sends the errors that await the function to the roots of its pass.
  void enter(const NestedPass& nested, const PassRequest& request);
  /// Takes the errors that have reached the ends of the pass. `result` is what the engine returned.
  void leave(const NestedPass& nested, const Object& result);

  /// A function may return its weights' gradients, which its passes have shown already. These become None.
  [[nodiscard]] Gradients without_repeats(NodeNumber function, Gradients results) const;
  /// Once the function has run: passes on what its passes made of the errors, if it ran any.
  void pass_on_from(const Rerun& function);
  void forget(NodeNumber function) { functions_.erase(function); }

 private:
  struct Returned {
    NodeNumber end = 0;
    Object error, gradient;
  };
  struct Function {
    Gradients given;
    std::vector<Returned> returned;
    std::set<NodeNumber> weights;
  };

  const PassGraph& pass_;
  Errors& errors_;
  std::map<NodeNumber, Function> functions_;
};

}  // namespace comet::pytorch
