// Writes a graph down as autograd would hand it over.
#pragma once

#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "policy/graph/graph.hpp"

namespace comet::test {

inline constexpr Input constant{};
inline constexpr Input leaf{Input::Kind::leaf};
inline constexpr Input parameter{Input::Kind::parameter};

/// It saves tensors if its row gives any a role.
inline Node node_of(std::string_view op, std::vector<Input> inputs,
                    std::vector<std::optional<Setting>> settings = {}) {
  Node node;
  node.op = &find_operator(Vocabulary::autograd, op);
  node.saves_tensors = node.op->saved.size() > 0 || node.op == &unlisted_operator();
  node.inputs = std::move(inputs);
  node.settings = std::move(settings);
  return node;
}

inline Setting number(double value) { return {value, value}; }

class GraphBuilder {
 public:
  Input operator()(std::string_view op, std::vector<Input> inputs,
                   std::vector<std::optional<Setting>> settings = {}) {
    graph.add(next_, node_of(op, std::move(inputs), std::move(settings)));
    return {Input::Kind::node, next_++};
  }
  [[nodiscard]] const Node& operator[](const Input& result) const { return *graph.find(result); }

  Graph graph{256};

 private:
  NodeNumber next_ = 0;
};

}  // namespace comet::test
