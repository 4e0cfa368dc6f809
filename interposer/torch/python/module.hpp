// Makes C++ functions and classes callable from Python. No C++ exception gets past them.
#pragma once

#include <cstddef>
#include <exception>
#include <memory>
#include <new>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "interposer/torch/python/convert.hpp"

namespace comet::python {

/// Runs `body` on Python's behalf: its result is converted, and a C++ exception becomes a RuntimeError.
template <class Body>
PyObject* for_python(const Body& body) {
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return Object::none().release();
    } else {
      return Object::from(body()).release();
    }
  } catch (const Error& error) {
    error.restore();
  } catch (const std::exception& error) {
    PyErr_Format(PyExc_RuntimeError, "libcomet: %s", error.what());
  }
  return nullptr;
}

/// A Python class whose objects each hold a `T`. Only C++ makes them. They take no part in garbage
/// collection, so a `T` must not refer back to whatever holds it.
template <class T>
class Class {
 public:
  template <class... Arguments>
  static Object create(Arguments&&... arguments) {
    void* memory = PyObject_Malloc(value_offset + sizeof(T));
    if (memory == nullptr) throw std::bad_alloc();
    std::unique_ptr<void, void (*)(void*)> unless_made(memory, PyObject_Free);
    new (static_cast<std::byte*>(memory) + value_offset) T(std::forward<Arguments>(arguments)...);
    return Object::own(PyObject_Init(static_cast<PyObject*>(unless_made.release()), type));
  }

  /// Null for an object of another class.
  static T* find(const Object& object) {
    return Py_TYPE(object.get()) == type ? value_in(object.get()) : nullptr;
  }
  static T& get(const Object& object) {
    if (T* value = find(object)) return *value;
    throw Error(PyExc_TypeError, "libcomet: an argument of the wrong class");
  }
  /// A new reference to the object that holds `value`.
  static Object holder_of(T& value) {
    return Object::share(reinterpret_cast<PyObject*>(reinterpret_cast<std::byte*>(&value) - value_offset));
  }

 private:
  friend class Module;

  static constexpr std::size_t value_offset = sizeof(PyObject);
  static inline PyTypeObject* type = nullptr;

  static T* value_in(PyObject* object) {
    static_assert(value_offset % alignof(T) == 0);
    return reinterpret_cast<T*>(reinterpret_cast<std::byte*>(object) + value_offset);
  }
  static void destroy(PyObject* object) {
    value_in(object)->~T();
    PyObject_Free(object);
    Py_DecRef(reinterpret_cast<PyObject*>(type));
  }
};

/// How a function's parameter is taken from Python: `T&` is the value in a `Class<T>`, and all else is
/// converted.
template <class Parameter>
decltype(auto) argument_as(const Object& object) {
  using Value = std::remove_cvref_t<Parameter>;
  if constexpr (std::is_same_v<Parameter, Value&>) {
    return Class<Value>::get(object);
  } else {
    return object.as<Value>();
  }
}

template <class Result, class... Parameters>
Result call_with_tuple(Result (*function)(Parameters...), const Object& arguments) {
  if (arguments.size() != sizeof...(Parameters))
    throw Error(PyExc_TypeError, "libcomet: wrong argument count");
  return [&]<std::size_t... index>(std::index_sequence<index...>) {
    return function(argument_as<Parameters>(arguments[index])...);
  }
  (std::index_sequence_for<Parameters...>{});
}

template <class Result, class Parameter>
Result call_with_one(Result (*function)(Parameter), const Object& argument) {
  return function(argument_as<Parameter>(argument));
}

/// Python's description of a function. One of a single argument, such as a hook, is called without a tuple.
template <auto function>
PyMethodDef* definition_of(const char* name) {
  constexpr bool takes_one = requires { call_with_one(function, Object()); };
  const PyCFunction entry = [](PyObject* /*module*/, PyObject* arguments) {
    return for_python([&] {
      if constexpr (takes_one) {
        return call_with_one(function, Object::share(arguments));
      } else {
        return call_with_tuple(function, Object::share(arguments));
      }
    });
  };
  static PyMethodDef definition{name, entry, takes_one ? METH_O : METH_VARARGS, nullptr};
  return &definition;
}

/// A Python callable whose first argument is bound, as by `functools.partial`.
template <auto function>
Object bind_first(const char* name, const Object& first) {
  const PyCFunction entry = [](PyObject* bound, PyObject* others) {
    return for_python([&] {
      const Object head = python::make_tuple(Object::share(bound));
      return call_with_tuple(function, Object::own(PySequence_Concat(head.get(), others)));
    });
  };
  static PyMethodDef definition{name, entry, METH_VARARGS, nullptr};
  return Object::own(PyCFunction_NewEx(&definition, first.get(), nullptr));
}

class Module {
 public:
  explicit Module(Object module) : module_(std::move(module)) {}

  /// Names must be string literals.
  template <auto function>
  void define(const char* name) const {
    add(module_, name, Object::own(PyCFunction_NewEx(definition_of<function>(name), module_.get(), nullptr)));
  }

  /// Methods and properties are functions whose first parameter is a `T&`.
  class Members {
   public:
    explicit Members(Object type) : type_(std::move(type)) {}

    template <auto function>
    const Members& property(const char* name) const {  // NOLINT(modernize-use-nodiscard): it is for chaining.
      add(type_, name, Object::import("builtins").lookup("property")(function_object<function>(name)));
      return *this;
    }
    template <auto function>
    const Members& method(const char* name) const {  // NOLINT(modernize-use-nodiscard)
      add(type_, name, as_method(function_object<function>(name)));
      return *this;
    }

   private:
    template <auto function>
    static Object function_object(const char* name) {
      return Object::own(PyCFunction_NewEx(definition_of<function>(name), nullptr, nullptr));
    }
    /// A built-in function does not bind to an object by itself. This is a property that gives it bound.
    static Object as_method(const Object& function) {
      const Object bind = Object::import("functools").lookup("partial");
      return Object::import("builtins").lookup("property")(bind(bind, function));
    }

    Object type_;
  };

  template <class T>
  Members define_class(const char* name) const {
    static const std::string full_name = module_.lookup("__name__").as<std::string>() + "." + name;
    const newfunc refuse = [](PyTypeObject* /*type*/, PyObject* /*arguments*/, PyObject* /*keywords*/) {
      return PyErr_Format(PyExc_TypeError, "only libcomet makes a %s", full_name.c_str());
    };
    std::array slots{PyType_Slot{Py_tp_dealloc, reinterpret_cast<void*>(&Class<T>::destroy)},
                     PyType_Slot{Py_tp_new, reinterpret_cast<void*>(refuse)}, PyType_Slot{}};
    PyType_Spec spec{full_name.c_str(), static_cast<int>(Class<T>::value_offset + sizeof(T)), 0,
                     Py_TPFLAGS_DEFAULT, slots.data()};
    const Object type = Object::own(PyType_FromSpec(&spec));
    Class<T>::type = reinterpret_cast<PyTypeObject*>(Object(type).release());
    add(module_, name, type);
    return Members(type);
  }

 private:
  static void add(const Object& owner, const char* name, const Object& value) {
    if (PyObject_SetAttrString(owner.get(), name, value.get()) != 0) throw Error();
  }

  Object module_;
};

}  // namespace comet::python
