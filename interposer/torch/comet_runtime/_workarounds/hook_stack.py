"""Keeps our entry at the bottom of each thread's stack of saved-tensor hooks."""

from __future__ import annotations

import functools
import threading
from typing import Any

import torch

from .. import _native
from .._watch_import import when_imported
from .dynamo import uncompiled

_autograd: Any = torch._C._autograd
_IS_VISIBLE = hasattr(_autograd, "_top_saved_tensors_default_hooks")  # From PyTorch 2.8.
_CHECKPOINTS = "torch.utils.checkpoint"


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.pack_hooks: list[object] = []  # A copy of the stack, where PyTorch does not show it.
        self.is_suspended = False


_thread = _ThisThread()


@uncompiled
def is_on_top() -> bool:
    """False while a checkpoint's or the script's own hooks take what is saved."""
    if _IS_VISIBLE:
        return (_autograd._top_saved_tensors_default_hooks(True) or [None])[0] is _native.pack
    return _thread.pack_hooks[-1:] == [_native.pack]


@uncompiled
def push() -> None:
    _autograd._push_saved_tensors_default_hooks(_native.pack, _native.unpack)


@uncompiled
def pop() -> bool:
    """Takes our entry off, and returns whether it could."""
    # A GPU's thread of the engine inherits its caller's hooks, which our copy of the stack does not show.
    may_be_inherited = not (_IS_VISIBLE or _thread.pack_hooks) and torch._C._current_graph_task_id() != -1
    if not (is_on_top() or may_be_inherited):
        return False
    try:
        _autograd._pop_saved_tensors_default_hooks()
    except RuntimeError:
        if not may_be_inherited:
            raise
        return False
    return True


def _watch_the_stack() -> None:
    push_any, pop_any = (
        _autograd._push_saved_tensors_default_hooks,
        _autograd._pop_saved_tensors_default_hooks,
    )

    @uncompiled
    def push_and_note(pack: object, unpack: object) -> None:
        push_any(pack, unpack)
        _thread.pack_hooks.append(pack)
        is_checkpoints = getattr(pack, "__module__", None) == _CHECKPOINTS
        _native.note_hooks_pushed(pack is not _native.pack and not is_checkpoints)

    @uncompiled
    def pop_and_note() -> None:
        pop_any()
        del _thread.pack_hooks[-1:]
        _native.note_hooks_popped()

    _autograd._push_saved_tensors_default_hooks = push_and_note
    _autograd._pop_saved_tensors_default_hooks = pop_and_note


def _hide_from_selective_checkpoints(checkpoints: Any) -> None:
    """They raise under any hooks but their own, unless the script says whether to cache through them."""
    find_hooks = getattr(checkpoints, "_current_user_saved_tensors_hooks", None)
    if find_hooks is None:
        return

    @functools.wraps(find_hooks)
    @uncompiled
    def find_the_scripts_hooks() -> Any:
        hooks = find_hooks()
        return None if hooks is not None and hooks[0] is _native.pack else hooks

    checkpoints._current_user_saved_tensors_hooks = find_the_scripts_hooks


def _leave_when_forbidden() -> None:
    """`torch.func` forbids hooks, and raises if there are any."""
    disable, enable = _autograd._saved_tensors_hooks_disable, _autograd._saved_tensors_hooks_enable

    @functools.wraps(disable)
    @uncompiled
    def disable_all(*args: Any, **kwargs: Any) -> None:
        _thread.is_suspended = _thread.is_suspended or pop()
        disable(*args, **kwargs)

    @functools.wraps(enable)
    @uncompiled
    def enable_all() -> None:
        enable()
        if _thread.is_suspended:
            _thread.is_suspended = False
            push()

    _autograd._saved_tensors_hooks_disable, _autograd._saved_tensors_hooks_enable = disable_all, enable_all


def _follow_new_threads() -> None:
    thread_class: Any = threading.Thread
    bootstrap = thread_class._bootstrap_inner

    @functools.wraps(bootstrap)
    def bootstrap_with_hooks(thread: threading.Thread) -> None:
        run = thread.run

        # It pops while the thread still counts as running: after that, the interpreter may be gone.
        def run_with_hooks() -> None:
            vars(thread).pop("run", None)
            push()
            try:
                run()
            finally:
                pop()

        vars(thread)["run"] = run_with_hooks
        bootstrap(thread)

    thread_class._bootstrap_inner = bootstrap_with_hooks


def install() -> None:
    _watch_the_stack()
    when_imported(_CHECKPOINTS, _hide_from_selective_checkpoints)
    _leave_when_forbidden()
    _follow_new_threads()
    push()
