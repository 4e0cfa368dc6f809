// CPython's stable ABI, as of 3.8. Include this, and never Python.h itself.
#pragma once

// NOLINTBEGIN(readability-identifier-naming, bugprone-macro-parentheses): these are CPython's macros.
#define Py_LIMITED_API 0x03080000
// Every symbol is weak, because programs with no Python in them load the core too, for the CUDA tap.
#define PyAPI_FUNC(type) __attribute__((weak, visibility("default"))) type
#define PyAPI_DATA(type) extern __attribute__((weak, visibility("default"))) type
// NOLINTEND(readability-identifier-naming, bugprone-macro-parentheses)

#include <Python.h>
