"""Keeps torch.compile's front end out of the adapter's code."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import torch

Function = TypeVar("Function", bound="Callable[..., Any]")

_frames: Any = torch._C._dynamo.eval_frame


def uncompiled(function: Function) -> Function:
    """For a function that PyTorch calls. The Python functions that it calls in turn are not covered."""
    if hasattr(_frames, "set_code_exec_strategy"):
        strategy = _frames._FrameExecStrategy(_frames._FrameAction.SKIP, _frames._FrameAction.DEFAULT)
        _frames.set_code_exec_strategy(function.__code__, strategy)
    else:
        _frames.skip_code(function.__code__)
    function._torchdynamo_disable = True  # type: ignore[attr-defined]
    return function
