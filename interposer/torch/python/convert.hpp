// Converts values between C++ and Python. A vector is read from any iterable, and becomes a tuple.
#pragma once

#include <concepts>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "interposer/torch/python/object.hpp"

namespace comet::python {

template <>
struct Convert<Object> {
  static Object from_python(const Object& object) { return object; }
  static Object to_python(const Object& object) { return object ? object : Object::none(); }
};

template <>
struct Convert<bool> {
  static bool from_python(const Object& object) {
    const int truth = PyObject_IsTrue(object.get());
    if (truth < 0) throw Error();
    return truth != 0;
  }
  static Object to_python(bool value) { return Object::own(PyBool_FromLong(value ? 1 : 0)); }
};

/// The C API gives -1 on failure, but -1 may also be the value.
template <class T>
T unless_failed(T value) {
  if (value == static_cast<T>(-1) && PyErr_Occurred() != nullptr) throw Error();
  return value;
}

template <std::signed_integral T>
struct Convert<T> {
  static T from_python(const Object& object) {
    return static_cast<T>(unless_failed(PyLong_AsLongLong(object.get())));
  }
  static Object to_python(T value) { return Object::own(PyLong_FromLongLong(value)); }
};

template <std::unsigned_integral T>
struct Convert<T> {
  static T from_python(const Object& object) {
    return static_cast<T>(unless_failed(PyLong_AsUnsignedLongLong(object.get())));
  }
  static Object to_python(T value) { return Object::own(PyLong_FromUnsignedLongLong(value)); }
};

template <>
struct Convert<double> {
  static double from_python(const Object& object) { return unless_failed(PyFloat_AsDouble(object.get())); }
  static Object to_python(double value) { return Object::own(PyFloat_FromDouble(value)); }
};

template <>
struct Convert<std::string_view> {
  static Object to_python(std::string_view text) {
    return Object::own(PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace"));
  }
};

/// From `bytes` as they are, or from a `str` as UTF-8.
template <>
struct Convert<std::string> : Convert<std::string_view> {
  static std::string from_python(const Object& object) {
    const Object bytes =
        PyBytes_Check(object.get())
            ? object
            : Object::own(PyUnicode_AsEncodedString(object.get(), "utf-8", "backslashreplace"));
    return {PyBytes_AsString(bytes.get()), static_cast<std::size_t>(PyBytes_Size(bytes.get()))};
  }
};

template <class T>
struct Convert<std::optional<T>> {
  static std::optional<T> from_python(const Object& object) {
    return object.is_none() ? std::nullopt : std::optional<T>(object.as<T>());
  }
  static Object to_python(const std::optional<T>& value) {
    return value ? Object::from(*value) : Object::none();
  }
};

template <class T>
struct Convert<std::vector<T>> {
  static std::vector<T> from_python(const Object& object) {
    const Object items = PyTuple_Check(object.get()) ? object : Object::own(PySequence_Tuple(object.get()));
    const std::size_t count = items.size();
    std::vector<T> values;
    values.reserve(count);
    for (std::size_t index = 0; index < count; ++index) values.push_back(items[index].as<T>());
    return values;
  }
  static Object to_python(const std::vector<T>& values) {
    Object tuple = Object::own(PyTuple_New(static_cast<Py_ssize_t>(values.size())));
    Py_ssize_t index = 0;
    for (const auto& value : values) PyTuple_SetItem(tuple.get(), index++, Object::from<T>(value).release());
    return tuple;
  }
};

template <class... Values>
Object make_tuple(const Values&... values) {
  return Object::own(PyTuple_Pack(sizeof...(Values), Object::from(values).get()...));
}

template <class... Items>
struct Convert<std::tuple<Items...>> {
  static std::tuple<Items...> from_python(const Object& object) {
    if (object.size() != sizeof...(Items))
      throw Error(PyExc_TypeError, "libcomet: a tuple of the wrong length");
    return [&]<std::size_t... index>(std::index_sequence<index...>) {
      return std::tuple<Items...>{object[index].template as<Items>()...};
    }
    (std::index_sequence_for<Items...>{});
  }
  static Object to_python(const std::tuple<Items...>& items) {
    return std::apply([](const auto&... each) { return python::make_tuple(each...); }, items);
  }
};

}  // namespace comet::python
