"""Stores the activations that PyTorch saves for backward compressed.

`LD_PRELOAD=libcomet.so` needs none of this. Where nothing can be preloaded, as in a notebook, call `enable`.
"""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator

from ._errors import PolicyError

__all__ = ["PolicyError", "enable", "paused", "stats"]

_running_policy: str | None = None


def enable(policy: str | os.PathLike[str] | None = None) -> bool:
    """Starts compressing, on this thread and on those started later, and returns whether it does.

    `policy` is a preset's name or a YAML file, by default LIBCOMET_POLICY. A process has one policy, so
    once the library runs, naming another is an error.
    """
    global _running_policy
    import torch  # noqa: F401  Under the preload, importing it starts the library.

    name = None if policy is None else os.fspath(policy)
    if _running_policy is None:
        from ._install import install

        if install(name):
            _running_policy = name or os.environ.get("LIBCOMET_POLICY") or "auto"
    elif name not in (None, _running_policy):
        raise PolicyError(
            f"libcomet already runs with the policy {_running_policy!r}; restart to use {name!r}"
        )
    return _running_policy is not None


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Tensors that this thread, or its backward pass, saves inside the block stay as they are."""
    if _running_policy is None:
        yield
        return
    from ._native import add_pause

    try:
        add_pause(1)  # Inside the block, since a signal's handler can run just after a call.
        yield
    finally:
        add_pause(-1)


def stats() -> dict[str, float]:
    """The last step's `saved_bytes`, `stored_bytes` and `ratio`, and totals over the run."""
    figures: dict[str, float] = dict.fromkeys(("steps", "tensors_stored", "saved_bytes", "stored_bytes"), 0)
    figures.update(encode_seconds=0.0, decode_seconds=0.0, sampling_seconds=0.0)
    if _running_policy is not None:
        from ._native import totals

        figures = dict(zip(figures, totals()))
    stored = figures["stored_bytes"]
    return {**figures, "ratio": figures["saved_bytes"] / stored if stored else 1.0}


def _start_preloaded() -> None:
    try:
        enable()
    except PolicyError as error:
        # An exception could be swallowed with the import that it came from, and the job would run untuned.
        print(f"libcomet: error: {error}", file=sys.stderr, flush=True)
        sys.stdout.flush()
        os._exit(2)
