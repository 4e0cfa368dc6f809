"""What the hooks need to know of PyTorch's CUDA allocator and graphs."""

from __future__ import annotations

import functools
import gc
import sys
import weakref
from typing import Any

import torch

# The driver does not tell this process's context and libraries from other processes.
# More than this is theirs.
_LARGEST_CONTEXT = 1 << 30
# By device, at the last reading. They belong to the script, and are never reset.
_peaks: dict[int, int] = {}


def index_of(device: torch.device) -> int | None:
    """The driver's number for it, if it is a CUDA device."""
    return device.index if device.type == "cuda" else None


def check_allocator() -> None:
    """Raises if the core must leave tensors on the GPU alone."""
    if torch.version.hip:
        raise RuntimeError("this PyTorch is for AMD's GPUs")
    if torch.cuda.get_allocator_backend() == "pluggable":
        raise RuntimeError("a pluggable allocator need not free memory in the order of its stream")


def capacity(index: int) -> int:
    return int(torch.cuda.get_device_properties(index).total_memory)


def allocator_figures(index: int) -> tuple[int, int, int, int]:
    """The bytes of tensors now and at their peak, of the gaps between them, and of all that is reserved.

    A cached segment is no gap, since PyTorch frees it before it fails. The gaps in other segments count.
    """
    statistics = torch.cuda.memory_stats_as_nested_dict(index)
    allocated, gaps, reserved = (
        statistics[f"{name}_bytes"]["all"] for name in ("allocated", "inactive_split", "reserved")
    )
    return allocated["current"], allocated["peak"], gaps["current"], reserved["current"]


def context_size(index: int, reserved: int, counts_others: bool = False) -> int:
    """What is taken of a device beside PyTorch's allocator: by this process, or by others too."""
    free, total = torch.cuda.mem_get_info(index)
    outside: int = max(total - free - reserved, 0)
    return outside if counts_others else min(outside, _LARGEST_CONTEXT)


def usage(index: int, counts_others: bool) -> tuple[int, int]:
    """What the job takes of a device now, and the most since the last call, as far as PyTorch shows that."""
    now, peak, gaps, reserved = allocator_figures(index)
    rest = gaps + context_size(index, reserved, counts_others)
    has_risen = peak != _peaks.get(index)
    _peaks[index] = peak
    return rest + now, rest + (peak if has_risen else now)


def is_pinned(storage: torch.UntypedStorage) -> bool:
    """Whether this host memory may be one end of a copy that is still running."""
    if not torch.cuda.is_initialized():
        return False
    return torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).is_pinned()


@functools.lru_cache(maxsize=None)
def _instances(kind: Any) -> list[weakref.ref[Any]]:
    """Of a class: those that there are now, in a list to which later ones are added."""
    found: list[weakref.ref[Any]] = []
    initialise = kind.__init__

    @functools.wraps(initialise)
    def initialise_and_list(self: object, *args: Any, **kwargs: Any) -> None:
        initialise(self, *args, **kwargs)
        found.append(weakref.ref(self))

    kind.__init__ = initialise_and_list
    found.extend(weakref.ref(each) for each in gc.get_objects() if type(each) is kind)
    return found


def has_compiled_graphs(index: int) -> bool:
    """`torch.compile(mode="reduce-overhead")` counts on saved tensors staying at their addresses.

    PyTorch's own `get_manager` knows only of this thread's graphs, and may raise on a new thread.
    """
    kind = getattr(sys.modules.get("torch._inductor.cudagraph_trees"), "TreeManagerContainer", None)
    return kind is not None and any(
        getattr(each, "device_index", None) == index and each.tree_manager is not None
        for each in filter(None, (reference() for reference in _instances(kind)))
    )
