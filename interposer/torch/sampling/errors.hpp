// The errors that a sample carries along the graph's edges towards the parameters. The core keeps their
// account.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <unordered_map>
#include <utility>

#include "interposer/torch/sampling/pass_graph.hpp"
#include "policy/probe/peak.hpp"

namespace comet::pytorch {

/// Where an error comes from.
struct ErrorSource {
  enum class Kind : std::uint8_t {
    record,  ///< That storage was perturbed.
    node,    ///< It is what became of the errors that reached that node.
  };

  Kind kind;
  std::uint64_t number;
};

/// Enters an error that reaches `target` in the account, and returns false if it is known to be none.
///
/// Its weight decides its share of the blame for what arrives at the parameters. A weight gradient sums over
/// positions, so an error that is alike across them does far more harm than its energy shows. The energy of
/// its sums over positions is added for that.
bool weigh_error(ErrorSource source, NodeNumber target, const Object& error);

/// The error cannot be followed any further, so what it came from has not been measured.
void lose_error(ErrorSource source);

class Errors {
 public:
  /// By the result of the node whose gradient they belong to.
  using Arrived = std::map<std::uint32_t, Object>;

  explicit Errors(const PassGraph& pass) : pass_(pass) {}

  /// Sends the error in the gradient of `edge`. The caller gives it up, so that its memory can be reused.
  void deliver(ErrorSource source, Input edge, Object error);
  /// The two halves of `deliver`. The first enters the error in the account, and moves it on through views.
  /// It returns false if there is nothing left to hold.
  bool arrive(ErrorSource source, Input& edge, Object& error);
  void hold(const Input& edge, Object error);
  [[nodiscard]] bool await(NodeNumber node) const { return waiting_.contains(node); }
  /// Empty if none does.
  [[nodiscard]] Arrived peek(NodeNumber node) const;
  Arrived take(NodeNumber node);
  /// These nodes will not run in this pass, though a later one may give their weights a gradient.
  void skip(std::set<NodeNumber> nodes) { skipped_ = std::move(nodes); }
  void clear() { waiting_.clear(); }
  [[nodiscard]] const ErrorSizes& sizes() const { return sizes_; }

 private:
  struct Waiting {
    Object error;  ///< A tensor, or a `Narrowed` of comet_runtime._sampling.
    bool is_narrowed = false;
  };

  void narrow_waiting();

  const PassGraph& pass_;
  std::unordered_map<NodeNumber, std::map<std::uint32_t, Waiting>> waiting_;
  std::set<NodeNumber> skipped_;
  ErrorSizes sizes_;
};

}  // namespace comet::pytorch
