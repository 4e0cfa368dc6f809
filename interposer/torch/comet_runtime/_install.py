"""Starts the core, and puts the hooks in place."""

from __future__ import annotations

import atexit
import os
from multiprocessing import util

import torch

from . import _native
from ._errors import PolicyError, is_the_scripts


def _start_core(policy: str | None) -> bool:
    try:
        return _native.start_core(
            None if policy is None else os.fsencode(policy), f"PyTorch {torch.__version__}"
        )
    except ValueError as error:
        raise PolicyError(*error.args) from None


def install(policy: str | None) -> bool:
    """Returns whether anything will be compressed."""
    if not _start_core(policy):
        return False
    try:
        # These use private names of PyTorch, so even importing them can fail.
        from . import _compiled, _loss, _workarounds

        _native.start_hooks()
        _workarounds.apply()
        _loss.install()
        if _native.is_lossy():  # Rewriting a graph can change the order of its sums.
            _compiled.install()
    except Exception as error:
        if is_the_scripts(error):
            raise
        _native.warn(
            "tap", f"nothing is compressed: PyTorch {torch.__version__} is not supported ({error!r})"
        )
        return False
    _native.use_pool()
    release = _native.release_lock
    os.register_at_fork(before=_native.acquire_lock, after_in_parent=release, after_in_child=release)
    # A process of `multiprocessing` may end without running `atexit`'s functions.
    util.register_after_fork(_native, lambda _: util.Finalize(None, _native.finish, exitpriority=0))
    atexit.register(_native.finish)
    atexit.register(_workarounds.hook_stack.pop)
    return True
