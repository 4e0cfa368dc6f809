"""Compresses inside the graphs that Inductor compiles.

Saved-tensor hooks fire only after a whole graph has run. So each large activation is swapped for a handle, by
an operator in the forward graph, and another operator gives it back where the backward graph first reads it.
This package describes graphs to the core, and edits or interprets them as policy/compiled/ decides.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from .. import _native
from .._errors import is_the_scripts
from .._watch_import import when_imported
from .._workarounds import hook_stack


@contextlib.contextmanager
def _warning_of_a_fault() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_the_scripts(error):
            raise
        _native.warn(
            "compile",
            f"tensors inside a compiled graph stay uncompressed ({error}). To save memory, compile the model "
            "block by block and checkpoint each",
        )


def _parameters_among(inputs: Sequence[Any]) -> list[int]:
    """For a PyTorch that does not tell its partitioner. A module's own state comes first, if it is lifted."""
    lifted = len(getattr(torch._guards.TracingContext.try_get(), "params_flat", None) or ())
    return [at for at, each in enumerate(inputs) if at < lifted or isinstance(each, torch.nn.Parameter)]


@_warning_of_a_fault()
def _patch(inductor: Any) -> None:
    partition = inductor.min_cut_rematerialization_partition
    # A graph from this cache would skip the rewrite, or bring our operators into a process without them.
    config: Any = torch._functorch.config
    caches = [
        name for name in ("enable_autograd_cache", "enable_remote_autograd_cache") if hasattr(config, name)
    ]
    for name in caches:
        setattr(config, name, False)

    @functools.wraps(partition)
    def partition_and_rewrite(*args: Any, **kwargs: Any) -> Any:
        graphs = partition(*args, **kwargs)
        if not _native.is_working() or not hook_stack.is_on_top():
            return graphs  # Under a checkpoint or the script's hooks, what is saved is theirs.
        with _warning_of_a_fault():
            if inductor.config.triton.cudagraphs or inductor.config.cpp_wrapper:
                raise RuntimeError("CUDA graphs and the C++ wrapper do not run Python operators")
            if any(getattr(config, name) for name in caches):
                raise RuntimeError("AOTAutograd's cache is forced on")
            from . import rewrite

            weights = kwargs.get("static_lifetime_input_indices")
            if weights is None:
                weights = _parameters_among(args[1][0])
            rewrite.apply(graphs, kwargs["num_fwd_outputs"], weights)
        return graphs

    inductor.min_cut_rematerialization_partition = partition_and_rewrite


def install() -> None:
    # Importing Inductor takes seconds, and most scripts never do.
    when_imported("torch._inductor.compile_fx", _patch)
