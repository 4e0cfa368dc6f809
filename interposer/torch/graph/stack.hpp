// Reads Python's call stack, to tell where in the model a tensor is being saved.
//
// Modules get no hooks, which would slow them and show up in compiled graphs.
#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "interposer/torch/pytorch/internals.hpp"
#include "runtime/graph/call_sites.hpp"
#include "runtime/graph/checkpoints.hpp"

namespace comet::pytorch {

/// The innermost frame of Python code, or None on a thread that runs none.
Object current_frame();
Object code_of(const Object& frame);
/// The module whose `forward` is running in this frame, or has called it through a few others. Empty if there
/// is none.
Object running_module(Object frame);

/// What is saving a tensor.
struct Caller {
  Saver saver = Saver::node;
  bool has_node = true;  ///< Newer checkpoints save their inputs with none.
};

/// The tap's lock guards it.
class Stack {
 public:
  explicit Stack(CallSites& sites);

  /// A module that is called from several lines of its parent has another call site at each.
  CallSite& locate(const Object& frame);
  Caller caller_of(const Object& frame);
  /// The outermost modules that are alive and have saved a tensor, and the one that is running in `frame`.
  [[nodiscard]] std::vector<Object> models(Object frame) const;

 private:
  /// What is known of one code object.
  struct Code {
    Object code;        ///< Keeps its address from being used again.
    std::uint64_t key;  ///< The same for code that is compiled again from the same source.
    bool is_library = false;
    bool only_passes_on = false;  ///< Its caller counts as the one that saves.
    Caller caller;
  };

  /// A module's name within its outermost one.
  struct Member {
    Object weak_module;
    ModelId model = outside_any_model;
    std::string path;
    std::uint64_t path_key = 0;
  };

  const Code& describe(const Object& code);
  std::string source_line(Object frame);
  [[nodiscard]] const Member* find(const Object& module) const;
  const Member& meet(Object frame);
  void register_members(const Object& root);

  CallSites& sites_;
  std::string torch_folder_, own_folder_;
  std::unordered_map<PyObject*, Code> codes_;
  std::unordered_map<PyObject*, Member> members_;
  std::unordered_map<ModelId, Object> weak_roots_;
  Member outside_;
};

}  // namespace comet::pytorch
