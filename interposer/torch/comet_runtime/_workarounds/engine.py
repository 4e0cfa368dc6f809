"""PyTorch has no hook for the start of a backward pass, so its engine is replaced by one that tells."""

from __future__ import annotations

from typing import Any

import torch

from .. import _native
from .dynamo import uncompiled

_PlainEngine: Any = torch._C._ImperativeEngine
# By the running backward pass. PyTorch 2.4 does not say, so there it may be.
is_graph_retained = getattr(torch._C._autograd, "_get_current_graph_task_keep_graph", lambda: True)


class Engine(_PlainEngine):  # type: ignore[misc]
    """Such an object has no state: all of them run the same engine."""

    @uncompiled
    def run_backward(self, *args: Any, **kwargs: Any) -> Any:
        return _native.run_backward(super().run_backward, args, kwargs)


def install() -> None:
    torch.autograd.Variable._execution_engine = Engine()
