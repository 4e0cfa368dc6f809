// Reads what comet_runtime/_compiled/facts.py says of an FX graph.
#pragma once

#include <vector>

#include "interposer/torch/python/convert.hpp"
#include "policy/compiled/traced_graph.hpp"

namespace comet::pytorch {

/// An FX graph's nodes, in its order. The core knows each by its number.
class FxNodes {
 public:
  /// `description` has the facts of each node.
  explicit FxNodes(const python::Object& description);

  [[nodiscard]] compiled::TracedGraph traced() const;
  [[nodiscard]] const python::Object& operator[](NodeNumber number) const { return nodes_.at(number); }
  [[nodiscard]] std::vector<python::Object> operator[](const compiled::NodeList& numbers) const;

 private:
  std::vector<python::Object> facts_, nodes_;
};

}  // namespace comet::pytorch
