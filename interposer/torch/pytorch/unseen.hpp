// Hides the tap's own work from everything that watches a script's operators.
#pragma once

#include <vector>

#include "interposer/torch/pytorch/internals.hpp"

namespace comet::pytorch {

/// Python's `with`, for context managers that do not swallow exceptions.
class With {
 public:
  With() = default;
  ~With() { unwind(); }
  With(const With&) = delete;
  With& operator=(const With&) = delete;

  void enter(Object manager);
  /// Leaves each, newest first. A manager that is written in Python must be left so: a signal's exception may
  /// come from it, which a destructor could only report.
  void exit();
  void unwind();
  [[nodiscard]] bool is_empty() const { return entered_.empty(); }

 private:
  std::vector<Object> entered_;
};

/// While it lives, neither Dynamo, the JIT's tracer, nor the script's modes and transforms see this thread.
class Unseen {
 public:
  Unseen() : Unseen(true) {}
  /// A little quicker, for work on this tensor and on plain ones alone.
  explicit Unseen(const Object& tensor);
  ~Unseen() { undo(); }
  Unseen(const Unseen&) = delete;
  Unseen& operator=(const Unseen&) = delete;

  /// Whether the script's operators are being recorded into a graph, or run on stand-ins.
  [[nodiscard]] bool is_traced() const { return is_traced_; }
  /// Whether anything but Dynamo had to be switched off. It is true unless a plain tensor was given.
  [[nodiscard]] bool was_watched() const { return is_traced_ || jit_trace_ || !guards_.is_empty(); }

 private:
  explicit Unseen(bool may_meet_subclass);
  void hide(bool may_meet_subclass);
  void undo();

  Object compiler_, jit_trace_;
  With guards_;
  bool is_traced_ = false;
};

/// Keeps `__torch_function__` from seeing a read of a tensor's properties, at a fraction of that cost.
class Unwatched {
 public:
  explicit Unwatched(const Object& tensor);

 private:
  With guard_;
};

}  // namespace comet::pytorch
