#include "interposer/torch/graph/stack.hpp"

#include <dlfcn.h>

#include <functional>
#include <tuple>
#include <utility>

namespace comet::pytorch {
namespace {

// In frames. The cost of a save must not grow with the depth of the stack.
constexpr int longest_route = 16;
// A script may compile new code in each step.
constexpr std::size_t most_codes = std::size_t{1} << 14;

std::uint64_t mix(std::uint64_t key, std::uint64_t part) {
  key = (key ^ part) * 0x9E3779B97F4A7C15U;
  return key ^ (key >> 32);
}

std::uint64_t key_of(const std::string& text) { return std::hash<std::string>{}(text); }

std::string folder_of(const char* package) {
  const auto file = Object::import(package).lookup("__file__").as<std::string>();
  return file.substr(0, file.rfind('/') + 1);
}

Object weak_reference(const Object& object) { return Object::own(PyWeakref_NewRef(object.get(), nullptr)); }

/// Only such a frame's locals are read, because reading them keeps them alive for as long as the frame lives.
Object module_called_in(const Object& frame) {
  return Object::own(PyObject_GetItem(frame.attr("f_locals"_name).get(), "self"_name.string));
}

/// A module with no state may be made afresh for each call, and goes by its caller's name.
bool has_state(const Object& module) {
  return module.attr("_modules"_name).as<bool>() ||
         !module.call("parameters"_name).as<std::vector<Object>>().empty();
}

Caller checkpoint_caller(const std::string& function) {
  if (function == "backward") return {};  // A reentrant checkpoint is running its region again.
  if (function == "save_inputs") return {Saver::checkpoint, false};
  const bool records_nodes = function.find("without_reentrant") != std::string::npos;
  return {records_nodes ? Saver::checkpoint : Saver::reentrant_checkpoint};
}

}  // namespace

Object current_frame() {
  auto* frame = reinterpret_cast<PyObject*>(PyEval_GetFrame());
  return frame == nullptr ? Object::none() : Object::share(frame);
}

Object code_of(const Object& frame) {
  // The attribute raises an audit event, which the preload's hook makes slow. Python 3.8 has no other way.
  static auto* const get_code =
      reinterpret_cast<PyObject* (*)(PyObject*)>(dlsym(RTLD_DEFAULT, "PyFrame_GetCode"));
  return get_code != nullptr ? Object::own(get_code(frame.get())) : frame.attr("f_code"_name);
}

Object running_module(Object frame) {
  for (int depth = 0; depth < longest_route && !frame.is_none(); ++depth, frame = frame.attr("f_back"_name)) {
    if (code_of(frame).is(internals().module_call)) return module_called_in(frame);
  }
  return {};
}

Stack::Stack(CallSites& sites)
    : sites_(sites), torch_folder_(folder_of("torch")), own_folder_(folder_of("comet_runtime")) {}

const Stack::Code& Stack::describe(const Object& code) {
  if (const auto known = codes_.find(code.get()); known != codes_.end()) return known->second;
  const auto file = code.attr("co_filename"_name).as<std::string>();
  const auto function = code.attr("co_name"_name).as<std::string>();
  Code described{.code = code,
                 .key = code.attr("co_firstlineno"_name).as<std::uint64_t>(),
                 .is_library = file.starts_with(torch_folder_) || file.starts_with(own_folder_),
                 .only_passes_on = function == "apply" || function == "<listcomp>"};
  if (file == torch_folder_ + "utils/checkpoint.py") described.caller = checkpoint_caller(function);
  if (codes_.size() >= most_codes) codes_.clear();
  return codes_.emplace(code.get(), std::move(described)).first->second;
}

Caller Stack::caller_of(const Object& frame) {
  if (frame.is_none()) return {};
  const Code& code = describe(code_of(frame));
  if (!code.only_passes_on) return code.caller;
  const Object outer = frame.attr("f_back"_name);
  return outer.is_none() ? Caller{} : describe(code_of(outer)).caller;
}

std::vector<Object> Stack::models(Object frame) const {
  std::vector<Object> found;
  for (const auto& [model, weak_root] : weak_roots_) {
    if (Object root = weak_root(); !root.is_none()) found.push_back(std::move(root));
  }
  // A compiled model saves its tensors with no call to `locate`.
  Object outermost;
  for (; !frame.is_none(); frame = frame.attr("f_back"_name)) {
    if (code_of(frame).is(internals().module_call)) outermost = frame;
  }
  if (outermost) found.push_back(module_called_in(outermost));
  return found;
}

std::string Stack::source_line(Object frame) {
  for (; !frame.is_none(); frame = frame.attr("f_back"_name)) {
    const Object code = code_of(frame);
    if (describe(code).is_library) continue;
    const auto line = frame.attr("f_lineno"_name).as<std::optional<int>>();
    return code.attr("co_filename"_name).as<std::string>() + ":" + std::to_string(line.value_or(0));
  }
  return "";
}

CallSite& Stack::locate(const Object& frame) {
  const Member* member = nullptr;
  std::uint64_t route = 0;
  Object outer = frame;
  for (int depth = 0; depth < longest_route && !outer.is_none(); ++depth, outer = outer.attr("f_back"_name)) {
    const Object code = code_of(outer);
    if (code.is(internals().module_call)) {
      if (member != nullptr) break;
      member = find(module_called_in(outer));
      if (member == nullptr) member = &meet(outer);
      if (member->path.empty()) break;
    } else if (!code.is(internals().module_dispatch)) {
      route = mix(mix(route, describe(code).key), outer.attr("f_lasti"_name).as<std::uint32_t>());
    }
  }
  if (member == nullptr) member = &outside_;
  const std::uint64_t key = mix(route, member->path_key);
  if (CallSite* known = sites_.find(member->model, key)) return *known;
  return sites_.add(member->model, key, member->path, source_line(frame));
}

const Stack::Member* Stack::find(const Object& module) const {
  const auto found = members_.find(module.get());
  return found != members_.end() && found->second.weak_module().is(module) ? &found->second : nullptr;
}

/// Names a new module after the outermost one that is running.
const Stack::Member& Stack::meet(Object frame) {
  std::vector<Object> running;  // Innermost first.
  for (; !frame.is_none(); frame = frame.attr("f_back"_name)) {
    if (code_of(frame).is(internals().module_call)) running.push_back(module_called_in(frame));
  }
  const Object& innermost = running.front();
  for (std::size_t depth = running.size(); depth-- > 0;) {
    const Object& root = running[depth];
    if (find(innermost) == nullptr && has_state(find(root) != nullptr ? innermost : root))
      register_members(root);
  }
  for (const Object& module : running) {
    if (const Member* member = find(module)) return *member;
  }
  return outside_;
}

void Stack::register_members(const Object& root) {
  const Member* known = find(root);
  const std::string prefix = known != nullptr ? known->path : "";
  std::optional<ModelId> model = known != nullptr ? std::optional(known->model) : std::nullopt;
  const auto modules =
      root.attr("named_modules"_name)
          .apply(python::make_tuple(), python::make_dict({{"prefix"_name, Object::from(prefix)}}))
          .as<std::vector<std::tuple<std::string, Object>>>();
  std::erase_if(members_, [](const auto& each) { return each.second.weak_module().is_none(); });
  if (!model) {
    std::uint64_t structure = 0;
    for (const auto& [path, module] : modules) {
      const auto class_name = Object::share(module.type()).attr("__qualname__"_name).as<std::string>();
      structure = mix(mix(structure, key_of(path)), key_of(class_name));
    }
    const Object weak_root = weak_reference(root);
    model = sites_.model_for(structure, [&](ModelId each) { return !weak_roots_.at(each)().is_none(); });
    weak_roots_[*model] = weak_root;
  }
  for (const auto& [path, module] : modules) {
    members_[module.get()] = {weak_reference(module), *model, path, key_of(path)};
  }
}

}  // namespace comet::pytorch
