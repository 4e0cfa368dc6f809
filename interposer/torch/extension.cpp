// The module `comet_runtime._native`: all that the adapter's Python can call. _native.py describes each name.
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>

#include "config/load.hpp"
#include "interposer/entry.hpp"
#include "interposer/torch/backward.hpp"
#include "interposer/torch/compiled/packed.hpp"
#include "interposer/torch/compiled/plans.hpp"
#include "interposer/torch/foreign_hooks.hpp"
#include "interposer/torch/hooks/pack.hpp"
#include "interposer/torch/hooks/tap.hpp"
#include "interposer/torch/hooks/unpack.hpp"
#include "interposer/torch/loss.hpp"
#include "interposer/torch/memory/allocator.hpp"
#include "interposer/torch/memory/footprint.hpp"
#include "interposer/torch/python/module.hpp"
#include "interposer/torch/pytorch/unseen.hpp"
#include "interposer/torch/recipes/planning.hpp"
#include "interposer/torch/sampling/sampling.hpp"

namespace comet::pytorch {
namespace {

Core& core() {
  if (running_core() == nullptr) throw std::logic_error("the library has not been started");
  return *running_core();
}

bool start_core(const std::optional<std::string>& policy, const std::string& framework) {
  try {
    return start_for_pytorch(policy ? policy->c_str() : nullptr, framework);
  } catch (const PolicyError& error) {
    throw python::Error(PyExc_ValueError, error.what());
  }
}

void test_nodes() {
  const Internals& torch = internals();
  const Object leaf = torch.empty.apply(python::make_tuple(1),
                                        python::make_dict({{"dtype"_name, torch.torch.attr("float32"_name)},
                                                           {"device"_name, Object::from(std::string("cpu"))},
                                                           {"requires_grad"_name, Object::from(true)}}));
  const Object node = leaf.call("relu"_name).attr("grad_fn"_name);
  const NodeClass& node_class = NodeClass::of(node);
  require(number_of(node) + 1 == torch.next_node_number(), "the numbers of nodes");
  require(!node_class.is_custom && node_class.fields.size() == 1 && node_class.fields[0].name == "result",
          "saved fields");
  require(torch.current_node().is_none() && !torch.is_inside_backward(), "the engine's state");
}

void start_hooks() {
  const Unseen unseen;
  With gradients;
  gradients.enter(internals().torch.call("enable_grad"_name));
  Storage::test_counting();
  test_nodes();
  gradients.exit();
  start_tap(core());
}

void use_pool() {
  if (core().settings().host_pool_size > 0) serve_torch_from(core().pool());
}

void finish() {
  {
    const std::lock_guard guard(tap().lock);
    const Wanted wanted = Core::Locked(core()).peak_watch().finish();
    observe_memory(wanted);
  }
  const python::WithoutGil writing;
  const Core::Locked locked(core());
  if (locked.runtime().ledger().totals().steps > 0) locked.runtime().warn_of_unmatched_rules();
  locked.runtime().warn_of_missed_limit();
  locked.report().close(locked.runtime().ledger().totals());
}

void warn(const std::string& topic, const std::string& message) {
  const python::WithoutGil writing;
  Core::Locked(core()).report().warn(topic, message);
}

Object totals() {
  ExitEvent run;
  StepEvent step;
  {
    const python::WithoutGil waiting;
    const Core::Locked locked(core());
    run = locked.runtime().ledger().totals();
    step = locked.runtime().ledger().last_step();
  }
  return python::make_tuple(run.steps, run.tensors_stored, step.saved_bytes, step.stored_bytes,
                            run.encode_seconds, run.decode_seconds, run.sampling_seconds);
}

Object bookkeeping() {
  return python::make_tuple(Storage::count(), Storage::count_with_memory(), tap().sites.place_count());
}
bool is_lossy_policy() { return is_lossy(core().settings().method); }
bool is_working() { return tap().is_working; }
void add_pause(int count) { this_thread().pauses += count; }
void acquire_lock() { tap().lock.lock(); }
void release_lock() { tap().lock.unlock(); }
bool holds_lock() { return tap().lock.is_held(); }

bool is_replaced(Saved& saved) { return static_cast<bool>(saved.replacement); }

void replace(Saved& saved, const Object& function) {
  const Unseen unseen;
  const std::lock_guard guard(tap().lock);
  saved.replace_with(function);
}

void define_names(const python::Module& module) {
  module.define<&start_core>("start_core");
  module.define<&start_hooks>("start_hooks");
  module.define<&use_pool>("use_pool");
  module.define<&finish>("finish");
  module.define<&warn>("warn");
  module.define<&totals>("totals");
  module.define<&bookkeeping>("bookkeeping");
  module.define<&is_lossy_policy>("is_lossy");
  module.define<&is_working>("is_working");
  module.define<&add_pause>("add_pause");
  module.define<&acquire_lock>("acquire_lock");
  module.define<&release_lock>("release_lock");
  module.define<&holds_lock>("holds_lock");

  module.define<&keep_what_weights_make>("keep_what_weights_make");
  module.define<&pack>("pack");
  module.define<&unpack>("unpack");
  module.define<&run_backward>("run_backward");
  module.define<&note_hooks_pushed>("note_hooks_pushed");
  module.define<&note_hooks_popped>("note_hooks_popped");
  module.define<&saved_tensors>("saved_tensors");
  module.define_class<Saved>("Saved").property<&is_replaced>("is_replaced").method<&replace>("replace");
  define_sampling(module);
  define_loss(module);
  define_compiled_plans(module);
  define_packed_tensors(module);
}

}  // namespace
}  // namespace comet::pytorch

// NOLINTNEXTLINE(*-identifier-naming, *-reserved-identifier, cert-dcl*): CPython looks for this name.
extern "C" __attribute__((visibility("default"))) PyObject* PyInit__native() {
  using comet::python::Object;
  static PyModuleDef definition{PyModuleDef_HEAD_INIT, "comet_runtime._native", nullptr, -1};
  return comet::python::for_python([] {
    Object module = Object::own(PyModule_Create(&definition));
    comet::pytorch::define_names(comet::python::Module(module));
    return module;
  });
}
