// References to Python objects, and Python's errors as C++ exceptions. All of it needs the GIL.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <exception>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include "interposer/torch/python/api.hpp"

namespace comet::python {

/// An attribute's name, written as `"shape"_name`. It is made into a Python string only once.
struct Name {
  PyObject* string;
};

template <std::size_t size>
struct Literal {
  std::array<char, size> text{};
  // NOLINTNEXTLINE(*-avoid-c-arrays, *-explicit-*): that is what a string literal is.
  constexpr Literal(const char (&literal)[size]) { std::ranges::copy(literal, text.begin()); }
};

template <Literal literal>
Name operator""_name() {
  static PyObject* const string = PyUnicode_InternFromString(literal.text.data());
  return {string};
}

/// How a C++ type becomes a Python object, and back. See convert.hpp.
template <class T>
struct Convert;

/// Owns one reference, or none. Every failure throws `Error`.
class Object {
 public:
  Object() noexcept {}  // NOLINT(modernize-use-equals-default): GCC needs it for a default argument below.
  Object(const Object& other) : pointer_(other.pointer_) { Py_IncRef(pointer_); }
  Object(Object&& other) noexcept : pointer_(other.release()) {}
  /// The old object goes last, since its destruction can run any code.
  Object& operator=(Object other) noexcept {
    std::swap(pointer_, other.pointer_);
    return *this;
  }
  ~Object() {
    if (pointer_ != nullptr) Py_DecRef(pointer_);
  }

  /// Takes over what a function of the C API returned, or throws the error that null stands for.
  static Object own(PyObject* result);
  static Object share(PyObject* borrowed) {
    Py_IncRef(borrowed);
    return Object(borrowed);
  }
  static Object none() { return share(Py_None); }
  static Object import(const char* module) { return own(PyImport_ImportModule(module)); }

  [[nodiscard]] PyObject* get() const { return pointer_; }
  PyObject* release() { return std::exchange(pointer_, nullptr); }
  /// Whether it refers to anything. For Python's own notion of truth, use `as<bool>`.
  explicit operator bool() const { return pointer_ != nullptr; }

  [[nodiscard]] bool is(const Object& other) const { return pointer_ == other.pointer_; }
  [[nodiscard]] bool is_none() const { return pointer_ == Py_None; }
  [[nodiscard]] PyObject* type() const { return reinterpret_cast<PyObject*>(Py_TYPE(pointer_)); }
  [[nodiscard]] bool has_type(const Object& exact) const { return type() == exact.get(); }
  /// As `isinstance`, but it asks no metaclass, and so runs no Python code.
  [[nodiscard]] bool inherits(const Object& base) const {
    return PyType_IsSubtype(Py_TYPE(pointer_), reinterpret_cast<PyTypeObject*>(base.get())) != 0;
  }

  [[nodiscard]] Object attr(Name name) const { return own(PyObject_GetAttr(pointer_, name.string)); }
  /// Follows a path such as "_C._autograd". It is slower than `attr`.
  [[nodiscard]] Object lookup(std::string_view path) const;
  /// Empty if there is no such attribute.
  [[nodiscard]] Object lookup_optional(std::string_view path) const;
  void set_attr(Name name, const Object& value) const;

  template <class... Arguments>
  Object operator()(const Arguments&... arguments) const {
    return own(PyObject_CallFunctionObjArgs(pointer_, convert(arguments).get()..., nullptr));
  }
  template <class... Arguments>
  Object call(Name method, const Arguments&... arguments) const {
    return own(PyObject_CallMethodObjArgs(pointer_, method.string, convert(arguments).get()..., nullptr));
  }
  /// `arguments` is a tuple, and `keywords` a dict.
  Object apply(const Object& arguments, const Object& keywords = {}) const {
    return own(PyObject_Call(pointer_, arguments.get(), keywords.get()));
  }

  /// Of a tuple.
  [[nodiscard]] std::size_t size() const;
  [[nodiscard]] Object operator[](std::size_t index) const;

  template <class T>
  [[nodiscard]] T as() const {
    return Convert<T>::from_python(*this);
  }
  template <class T>
  static Object from(const T& value) {
    return Convert<T>::to_python(value);
  }

 private:
  explicit Object(PyObject* owned) : pointer_(owned) {}

  static const Object& convert(const Object& object) { return object; }
  template <class T>
  static Object convert(const T& value) {
    return from(value);
  }

  PyObject* pointer_ = nullptr;
};

Object make_dict(std::initializer_list<std::pair<Name, Object>> items);

/// A Python exception on its way through C++ code.
class Error : public std::exception {
 public:
  /// Takes the interpreter's current error.
  Error();
  Error(PyObject* type, const char* message);

  [[nodiscard]] const char* what() const noexcept override { return "a Python exception"; }
  [[nodiscard]] const Object& exception() const { return exception_; }
  [[nodiscard]] bool is(PyObject* type) const {
    return PyErr_GivenExceptionMatches(exception_.get(), type) != 0;
  }
  /// Makes it the interpreter's current error again.
  void restore() const;

 private:
  Object exception_;
};

inline Object Object::own(PyObject* result) {
  if (result == nullptr) throw Error();
  return Object(result);
}

/// Lets other threads run Python meanwhile. Getting the GIL back can take milliseconds, so it is for real
/// work.
class WithoutGil {
 public:
  WithoutGil() : thread_(PyEval_SaveThread()) {}
  ~WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

 private:
  PyThreadState* thread_;
};

}  // namespace comet::python
