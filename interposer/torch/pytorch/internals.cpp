#include "interposer/torch/pytorch/internals.hpp"

namespace comet::pytorch {

const Internals& internals() {
  // The GIL guards it: a lock on a static could be held while the GIL is given up. It is never destroyed.
  static const Internals* found = nullptr;
  if (found == nullptr) found = new Internals;
  return *found;
}

Object Internals::imported(python::Name module) const {
  return Object::share(PyDict_GetItem(modules_.get(), module.string));
}

bool Internals::is_compiled_autograd() const {
  const Object module = imported("torch._dynamo.compiled_autograd"_name);
  const auto is_set = [&](const char* name) {
    const Object flag = module.lookup_optional(name);
    return flag && flag.as<bool>();
  };
  return module && (is_set("compiled_autograd_enabled") || is_set("in_compiled_autograd_region"));
}

bool Internals::is_plain(const Object& tensor) const {
  const auto is = [&](python::Name property) { return tensor.attr(property).as<bool>(); };
  return (tensor.has_type(tensor_class) || tensor.has_type(parameter_class)) &&
         tensor.attr("layout"_name).is(strided_) && !is("is_nested"_name) && !is("is_meta"_name) &&
         !is("is_quantized"_name) && !is_functional_(tensor).as<bool>() &&
         !tensor.call("_is_zerotensor"_name).as<bool>() && has_storage_(tensor).as<bool>() &&
         !is_transformed_(tensor).as<bool>();
}

std::size_t Internals::use_count(std::uintptr_t storage_address) const {
  if (use_count_) return use_count_(storage_address).as<std::size_t>();
  // CPU builds before 2.8 lack that function. There the count follows the pointer to the virtual table.
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return *reinterpret_cast<const std::uint32_t*>(storage_address + sizeof(void*));
}

}  // namespace comet::pytorch
