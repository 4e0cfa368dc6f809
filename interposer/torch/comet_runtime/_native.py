"""The extension, which is part of libcomet_core.so. Importing this module loads it in its place.

interposer/torch/extension.cpp defines the names that are declared here.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys
from typing import TYPE_CHECKING, Any, Callable

if TYPE_CHECKING:
    from torch import Tensor

    def start_core(policy: bytes | None, framework: str) -> bool:
        """Returns whether the hooks are wanted. A bad policy raises ValueError."""

    def start_hooks() -> None:
        """Raises unless this PyTorch behaves as the hooks need."""

    def use_pool() -> None: ...
    def finish() -> None: ...
    def warn(topic: str, message: str) -> None: ...
    def totals() -> tuple[float, ...]: ...
    def is_lossy() -> bool: ...
    def is_working() -> bool: ...
    def add_pause(count: int) -> None: ...
    def acquire_lock() -> None: ...
    def release_lock() -> None: ...

    class Saved:
        """What autograd holds in place of a tensor."""

        is_replaced: bool

        def replace(self, read: Callable[[], Tensor]) -> None: ...

    def pack(tensor: Tensor) -> Saved: ...
    def unpack(saved: Saved) -> Tensor: ...
    def run_backward(run: Any, args: tuple[Any, ...], kwargs: Any, create_graph: bool) -> Any: ...
    def saved_tensors(read: Any, context: Any) -> tuple[Tensor | None, ...]: ...


def _load() -> Any:
    if "t" in sys.abiflags:
        raise ImportError("libcomet needs the GIL, and this Python is free-threaded")
    # A wheel has the library inside the package, and every other layout has it beside the package.
    package = os.path.dirname(os.path.abspath(__file__))
    path = os.path.join(package, "libcomet_core.so")
    if not os.path.exists(path):
        path = os.path.join(os.path.dirname(package), "libcomet_core.so")
    loader = importlib.machinery.ExtensionFileLoader(__name__, path)
    return importlib.util.module_from_spec(importlib.machinery.ModuleSpec(__name__, loader, origin=path))


sys.modules[__name__] = _load()
