"""The library's own error, and how to tell a fault of the library from an exception of the script's."""

from __future__ import annotations

import inspect
import signal
import traceback
from types import FrameType


class PolicyError(ValueError):
    """The policy is missing or wrong. The message names the file, the line and the fix."""

    __module__ = "comet_runtime"


def _is_signal_handler(frame: FrameType) -> bool:
    """A handler is given the frame that it interrupts. If it has deleted that, it may still be installed."""
    local_values = list(frame.f_locals.values())
    arguments = [*local_values, *(item for each in local_values if type(each) is tuple for item in each)]
    if frame.f_back is not None and any(each is frame.f_back for each in arguments):
        return True
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    functions = (inspect.unwrap(getattr(each, "func", each)) for each in handlers if callable(each))
    return any(getattr(each, "__code__", None) is frame.f_code for each in functions)


def is_the_scripts(error: BaseException) -> bool:
    """Whether it only passes through the library's code, and so must be neither caught nor taken for a fault.

    A signal's handler runs in whatever Python code is running, and another thread can throw into that too.
    """
    package = type(error).__module__.partition(".")[0]
    if not isinstance(error, Exception) or package not in ("builtins", "torch", "sympy", "copy"):
        return True
    return any(_is_signal_handler(frame) for frame, _ in traceback.walk_tb(error.__traceback__))
