"""What the extension's hooks leave to Python: tensor arithmetic, and what is rare. It calls these by name."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from .._errors import is_the_scripts
from . import cuda
from .census import Census
from .recipes import recipe_for, storages_of, watch_optimizers

__all__ = [
    "Census",
    "cuda",
    "describe_change",
    "is_the_scripts",
    "measure",
    "rank",
    "recipe_for",
    "storages_of",
    "watch_optimizers",
]


def rank() -> int:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank()
    from_launcher = os.environ.get("RANK", "")
    return int(from_launcher) if from_launcher.isdecimal() else 0


def _root_mean_square(tensor: Tensor) -> Tensor:
    rows = torch.linalg.vector_norm(tensor, dim=-1).float()  # By rows, so that no float32 copy is made.
    return torch.sqrt(rows.square().sum() / tensor.numel())


def _variation(tensor: Tensor) -> Tensor:
    whole = _root_mean_square(tensor)
    means = [
        tensor.mean(dim, dtype=torch.float32) for dim in range(-tensor.dim(), 0)[-2:] if tensor.size(dim) > 1
    ]
    common = torch.stack([whole * 0, *map(_root_mean_square, means)]).max()
    return (whole.square() - common.square()).clamp_min(0).sqrt()


def _typical(tensor: Tensor) -> Tensor:
    count = tensor.numel()
    some = tensor.take(torch.arange(0, count, (count >> 12) | 1, device=tensor.device)).float().abs()
    return some.masked_fill(some == 0, torch.nan).nanmedian()


def measure(requests: Sequence[tuple[str, Tensor]]) -> list[float]:
    """The figures that policy/graph/value_checks.hpp asks for. It waits for a GPU once."""
    kinds: dict[str, Callable[[Tensor], Tensor]] = {
        "root_mean_square": _root_mean_square,
        "mean": torch.mean,
        "variation": _variation,
        "typical": _typical,
        "median": torch.median,
        "least": torch.min,
        "most": torch.max,
    }
    return torch.stack([kinds[kind](tensor).float() for kind, tensor in requests]).tolist()


def describe_change(tensor: Tensor, shape: Sequence[int], saved_version: int) -> str:
    """PyTorch's own message for a saved tensor that has been changed in place."""
    return (
        "one of the variables needed for gradient computation has been modified by an inplace operation: "
        f"[{tensor.type()} {list(shape)}] is at version {tensor._version}; expected version {saved_version} "
        "instead. Hint: enable anomaly detection to find the operation that failed to compute its gradient, "
        "with torch.autograd.set_detect_anomaly(True)."
    )
