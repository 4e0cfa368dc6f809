#include "interposer/torch/pytorch/unseen.hpp"

#include <algorithm>
#include <array>
#include <utility>

namespace comet::pytorch {
namespace {

/// The private names of PyTorch that ask about this thread's watchers, and that switch them off.
struct Switches {
  const Object& c_module = internals().c_module;

  const Object set_compiler = c_module.lookup("_dynamo.eval_frame.set_eval_frame");
  const Object jit_trace = c_module.lookup("_get_tracing_state");
  const Object set_jit_trace = c_module.lookup("_set_tracing_state");
  const Object has_function_mode = c_module.lookup("_is_torch_function_mode_enabled");
  const Object without_function_modes = c_module.lookup("DisableTorchFunction");
  const Object dispatch_mode_count = c_module.lookup("_len_torch_dispatch_stack");
  const Object dispatch_mode = c_module.lookup("_get_dispatch_mode");
  const Object without_dispatch_modes = c_module.lookup("_DisableTorchDispatch");
  const std::array<Object, 3> tracing_modes{c_module.lookup("_TorchDispatchModeKey.PROXY"),
                                            c_module.lookup("_TorchDispatchModeKey.FAKE"),
                                            c_module.lookup("_TorchDispatchModeKey.FUNCTIONAL")};
  const Object transform = c_module.lookup("_functorch.peek_interpreter_stack");
  const Object without_transforms = c_module.lookup("_DisableFuncTorch");
  const Object is_inference_mode = c_module.lookup("is_inference_mode_enabled");
  const Object inference_mode = c_module.lookup("_InferenceMode");
  const Object is_included = c_module.lookup("_dispatch_tls_is_dispatch_key_included");
  const Object is_excluded = c_module.lookup("_dispatch_tls_is_dispatch_key_excluded");
  const Object set_excluded = c_module.lookup("_SetExcludeDispatchKeyGuard");
  const Object export_key = c_module.lookup("DispatchKey.PreDispatch");
  const Object views_key = c_module.lookup("DispatchKey.ADInplaceOrView");
};

const Switches& switches() {
  static const Switches* found = nullptr;  // As in `internals`.
  if (found == nullptr) found = new Switches;
  return *found;
}

bool is_subclass(const Object& tensor) {
  return !tensor.has_type(internals().tensor_class) && !tensor.has_type(internals().parameter_class);
}

/// For a destructor.
template <class Step>
void report_failure_of(const Step& step) {
  try {
    step();
  } catch (const python::Error& error) {
    error.restore();
    PyErr_WriteUnraisable(nullptr);
  }
}

}  // namespace

void With::enter(Object manager) {
  entered_.reserve(entered_.size() + 1);
  manager.call("__enter__"_name);
  entered_.push_back(std::move(manager));
}

void With::exit() {
  while (!entered_.empty()) {
    const Object manager = std::move(entered_.back());
    entered_.pop_back();
    const Object none = Object::none();
    manager.call("__exit__"_name, none, none, none);
  }
}

void With::unwind() {
  while (!entered_.empty()) report_failure_of([&] { exit(); });
}

Unseen::Unseen(const Object& tensor) : Unseen(is_subclass(tensor)) {}

Unseen::Unseen(bool may_meet_subclass) {
  try {
    hide(may_meet_subclass);
  } catch (const std::exception&) {
    undo();
    throw;
  }
}

void Unseen::hide(bool may_meet_subclass) {
  const Switches& torch = switches();
  compiler_ = torch.set_compiler(Object::none());
  const bool has_dispatch_mode = torch.dispatch_mode_count().as<bool>();
  const auto is_on = [&](const Object& mode) { return !torch.dispatch_mode(mode).is_none(); };
  is_traced_ = (has_dispatch_mode && std::ranges::any_of(torch.tracing_modes, is_on)) ||
               torch.is_included(torch.export_key).as<bool>();
  if (Object trace = torch.jit_trace(); !trace.is_none()) {
    torch.set_jit_trace(Object::none());
    jit_trace_ = std::move(trace);
  }
  if (may_meet_subclass || torch.has_function_mode().as<bool>())
    guards_.enter(torch.without_function_modes());
  if (has_dispatch_mode) guards_.enter(torch.without_dispatch_modes());
  if (!torch.transform().is_none()) guards_.enter(torch.without_transforms());
  if (torch.is_inference_mode().as<bool>()) guards_.enter(torch.inference_mode(false));
  // Without this key, `detach` would not share the version counter.
  if (torch.is_excluded(torch.views_key).as<bool>())
    guards_.enter(torch.set_excluded(torch.views_key, false));
}

void Unseen::undo() {
  guards_.unwind();
  if (jit_trace_) report_failure_of([&] { switches().set_jit_trace(jit_trace_); });
  if (compiler_ && !compiler_.is_none()) report_failure_of([&] { switches().set_compiler(compiler_); });
}

Unwatched::Unwatched(const Object& tensor) {
  if (is_subclass(tensor) || switches().has_function_mode().as<bool>())
    guard_.enter(switches().without_function_modes());
}

}  // namespace comet::pytorch
