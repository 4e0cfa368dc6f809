"""The host's time for a forward and backward pass under libcomet, over that of plain PyTorch.

A step on a GPU ends no sooner than the host has queued it. This model has so little arithmetic that the
host's own work is nearly all of its time, so a CPU can measure that work.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from measuring import DOCS, environment, replace_table, table
from torch import Tensor, nn

BLOCKS = 100
WIDTH = 32
ROWS = 64
# An activation has 8 KiB, which is under the default `min_tensor_size`.
POLICIES: dict[str, dict[str, Any]] = {
    "default": {},
    "store all": {"min_tensor_size": "4KiB", "min_ratio": 0},
}

Hook = Callable[[Tensor], Tensor]


def copy_activation(tensor: Tensor) -> Tensor:
    """Stands for a codec that costs no more than a copy."""
    return tensor.detach().clone() if tensor.numel() == ROWS * WIDTH else tensor.detach()


# The least that saved-tensor hooks in Python can do: what packs, and what unpacks.
HOOKS: dict[str, tuple[Hook, Hook]] = {
    "keep": (lambda tensor: tensor.detach(), lambda tensor: tensor),
    "copy": (copy_activation, copy_activation),
}


class Run(NamedTuple):
    hooks: str | None = None  # One of HOOKS.
    policy: str | None = None  # One of POLICIES, or None for no libcomet.


PLAIN = Run()
# Each contender's run with nothing stored, and with every activation stored.
CONTENDERS = {
    "Trivial Python hooks": (Run(hooks="keep"), Run(hooks="copy")),
    "libcomet": (Run(policy="default"), Run(policy="store all")),
}


def train(steps: int, hooks: str | None) -> dict[str, float]:
    """The least processor time of a pass, and how many tensors libcomet stored in the last."""
    torch.manual_seed(0)
    model = nn.Sequential()
    for _ in range(BLOCKS):
        model.extend(nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH), nn.SiLU()))
    library = sys.modules.get("comet_runtime")
    seconds, stored = [], [0.0]
    with torch.autograd.graph.saved_tensors_hooks(*HOOKS[hooks]) if hooks else contextlib.nullcontext():
        for _ in range(steps):
            model.zero_grad()
            batch = torch.randn(ROWS, WIDTH)
            start = time.process_time()
            model(batch).square().mean().backward()
            seconds.append(time.process_time() - start)
            stored.append(library.stats()["tensors_stored"] if library else 0)
    return {"seconds": min(seconds), "stored": stored[-1] - stored[-2]}


def least_seconds(run: Run, steps: int) -> float:
    """From a process of its own, on one thread."""
    command = [sys.executable, __file__, "--job", "--steps", str(steps)]
    if run.hooks:
        command += ["--hooks", run.hooks]
    with environment(POLICIES[run.policy] if run.policy else None, OMP_NUM_THREADS="1") as env:
        done = subprocess.run(command, env=env, capture_output=True, text=True)
    if done.returncode or "libcomet: warn" in done.stderr:
        raise SystemExit(f"{' '.join(command)} failed:\n{done.stderr[-2000:]}")
    result: dict[str, float] = json.loads(done.stdout.splitlines()[-1])
    print(run, result, file=sys.stderr, flush=True)
    expected = 3 * BLOCKS if run.policy == "store all" else 0  # Each layer saves its input.
    if result["stored"] != expected:
        raise SystemExit(f"{run} stored {result['stored']:.0f} tensors in a pass, and not {expected}")
    return result["seconds"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument(
        "--rounds", type=int, default=3, help="a shared machine is slow for seconds at a time"
    )
    parser.add_argument("--publish", action="store_true", help="rewrite the table in docs/performance.md")
    parser.add_argument("--job", action="store_true", help="train in this process, and print a line of JSON")
    parser.add_argument("--hooks", choices=HOOKS, help="with --job: train under these Python hooks")
    options = parser.parse_args()
    if min(options.steps, options.rounds) < 1:
        parser.error("--steps and --rounds must be at least 1")
    if options.job:
        print(json.dumps(train(options.steps, options.hooks)))
        return
    runs = [PLAIN, *(run for pair in CONTENDERS.values() for run in pair)]
    rounds = [{run: least_seconds(run, options.steps) for run in runs} for _ in range(options.rounds)]
    least = {run: min(each[run] for each in rounds) for run in runs}
    rows = [
        [name, *(f"{least[run] / least[PLAIN]:.2f}" for run in pair)] for name, pair in CONTENDERS.items()
    ]
    text = table(("Run", "Nothing stored", "Everything stored"), rows)
    print(text)
    if options.publish:
        replace_table(DOCS / "performance.md", "host", text)


if __name__ == "__main__":
    main()
