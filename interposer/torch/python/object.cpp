#include "interposer/torch/python/object.hpp"

#include <unistd.h>

namespace comet::python {
namespace {

Object take_current_error() {
  PyObject* type = nullptr;
  PyObject* value = nullptr;
  PyObject* traceback = nullptr;
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  if (traceback != nullptr) PyException_SetTraceback(value, traceback);
  Object exception = Object::share(value);
  for (PyObject* each : {type, value, traceback}) Py_DecRef(each);
  return exception;
}

}  // namespace

Object Object::lookup(std::string_view path) const {
  const std::size_t dot = path.find('.');
  const Object first = own(PyObject_GetAttrString(pointer_, std::string(path.substr(0, dot)).c_str()));
  return dot == std::string_view::npos ? first : first.lookup(path.substr(dot + 1));
}

Object Object::lookup_optional(std::string_view path) const {
  try {
    return lookup(path);
  } catch (const Error& error) {
    if (!error.is(PyExc_AttributeError)) throw;
    return {};
  }
}

void Object::set_attr(Name name, const Object& value) const {
  if (PyObject_SetAttr(pointer_, name.string, value.get()) != 0) throw Error();
}

std::size_t Object::size() const {
  const Py_ssize_t count = PyTuple_Size(pointer_);
  if (count < 0) throw Error();
  return static_cast<std::size_t>(count);
}

Object Object::operator[](std::size_t index) const {
  PyObject* item = PyTuple_GetItem(pointer_, static_cast<Py_ssize_t>(index));
  if (item == nullptr) throw Error();
  return share(item);
}

Object make_dict(std::initializer_list<std::pair<Name, Object>> items) {
  Object dict = Object::own(PyDict_New());
  for (const auto& [name, value] : items) {
    if (PyDict_SetItem(dict.get(), name.string, value.get()) != 0) throw Error();
  }
  return dict;
}

Error::Error() : exception_(take_current_error()) {}

Error::Error(PyObject* type, const char* message) {
  PyErr_SetString(type, message);
  exception_ = take_current_error();
}

void Error::restore() const {
  PyErr_Restore(Object::share(exception_.type()).release(), Object(exception_).release(),
                PyException_GetTraceback(exception_.get()));
}

WithoutGil::~WithoutGil() {
  try {
    PyEval_RestoreThread(thread_);
  } catch (...) {
    // The interpreter has shut down, and is ending this daemon thread by unwinding its stack. Destructors up
    // there would touch Python's objects, so the thread sleeps until the process ends.
    while (true) pause();
  }
}

}  // namespace comet::python
