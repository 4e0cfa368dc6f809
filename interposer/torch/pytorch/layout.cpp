#include "interposer/torch/pytorch/layout.hpp"

#include <deque>

namespace comet::pytorch {
namespace {

DType type_named(const std::string& name, std::size_t bytes) {
  if (name == "float32") return DType::float32;
  if (name == "bfloat16") return DType::bfloat16;
  if (name == "float16") return DType::float16;
  return bytes == 1 ? DType::bits8 : bytes == 2 ? DType::bits16 : bytes == 4 ? DType::bits32 : DType::bits64;
}

}  // namespace

const ValueType& ValueType::of(const Object& tensor) {
  static auto& known = *new std::deque<ValueType>;
  const Object dtype = tensor.attr("dtype"_name);
  for (const ValueType& each : known) {
    if (each.dtype.is(dtype)) return each;
  }
  const auto qualified = Object::own(PyObject_Str(dtype.get())).as<std::string>();
  const std::string name = qualified.substr(qualified.rfind('.') + 1);
  const auto size = dtype.attr("itemsize"_name).as<std::size_t>();
  return known.emplace_back(ValueType{dtype, type_named(name, size), name, size});
}

Layout::Layout(const Object& tensor)
    : type(&ValueType::of(tensor)),
      shape(tensor.attr("shape"_name).as<std::vector<std::int64_t>>()),
      strides(tensor.call("stride"_name).as<std::vector<std::int64_t>>()),
      offset(tensor.call("storage_offset"_name).as<std::int64_t>()),
      is_conjugate(tensor.call("is_conj"_name).as<bool>()),
      is_negative(tensor.call("is_neg"_name).as<bool>()),
      is_complete(true) {}

bool Layout::fills(std::size_t bytes) const {
  std::int64_t last = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0) return false;
    last += (shape[axis] - 1) * strides[axis];
  }
  return offset == 0 && !is_conjugate && !is_negative &&
         static_cast<std::size_t>(last + 1) * type->size == bytes;
}

Object Layout::view_of(const Object& storage, const Object& device) const {
  Object view = empty_tensor(type->dtype, device).call("set_"_name, storage, offset, shape, strides);
  if (is_conjugate) view = view.call("conj"_name);
  return is_negative ? internals().negative_view(view) : view;
}

bool Layout::is_row_major() const {
  std::int64_t stride = 1;
  for (std::size_t dim = shape.size(); dim-- > 0; stride *= shape[dim]) {
    if (strides[dim] != stride) return false;
  }
  return true;
}

Object empty_tensor(const Object& dtype, const Object& device) {
  return internals().empty.apply(python::make_tuple(0),
                                 python::make_dict({{"dtype"_name, dtype}, {"device"_name, device}}));
}

}  // namespace comet::pytorch
