"""The peak and the step time of whole compiled models under libcomet, over those of plain `torch.compile`.

Each figure comes from a process of its own, on one thread. Compilation comes first, and is not measured.
"""

from __future__ import annotations

import argparse
import contextlib
import ctypes
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import torch
from job import resident_mib
from measuring import WARM_MALLOC, environment, table
from torch import Tensor, nn

WIDTH = 256
ROWS = 4096
# For the peak, freed memory goes back to the kernel at once. For the time it never does, which spares plain
# PyTorch its page faults.
LEAN_MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(1 << 17)}


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = x + super().forward(x)
        return result


def chain() -> nn.Module:
    return nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH), nn.GELU())


def feed_forward() -> nn.Module:
    return Residual(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))


MODELS = {"chain": (chain, 16), "feed-forward": (feed_forward, 8)}  # A block, and how many of it.


def train(name: str, steps: int) -> dict[str, Any]:
    torch.manual_seed(0)
    block, depth = MODELS[name]
    model = nn.Sequential(*(block() for _ in range(depth)))
    fast, optimizer = torch.compile(model, fullgraph=True), torch.optim.SGD(model.parameters(), 0.01)

    def backward() -> None:
        x = torch.randn(ROWS, WIDTH)
        nn.functional.mse_loss(fast(x), x.roll(1, 1)).backward()

    library = sys.modules.get("comet_runtime")
    with library.paused() if library else contextlib.nullcontext():
        backward()
    optimizer.zero_grad()
    ctypes.CDLL(None).malloc_trim(0)
    before = resident_mib("RssAnon")
    peaks, seconds = [], []
    for _ in range(steps):
        Path("/proc/self/clear_refs").write_text("5")
        mapped = resident_mib("VmRSS") - resident_mib("RssAnon")  # Code, which the kernel may take back.
        start = time.process_time()
        backward()
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.process_time() - start)
        peaks.append(resident_mib("VmHWM") - mapped - before)
    return {"peaks": peaks, "seconds": seconds, **(library.stats() if library else {})}


def measure(name: str, steps: int, policy: dict[str, Any] | None, malloc: dict[str, str]) -> dict[str, Any]:
    command = [sys.executable, __file__, "--job", name, "--steps", str(steps)]
    with environment(policy, OMP_NUM_THREADS="1", **malloc) as env:
        done = subprocess.run(command, env=env, capture_output=True, text=True)
    if done.returncode or "libcomet: warn" in done.stderr:
        raise SystemExit(f"{' '.join(command)} failed:\n{done.stderr[-2000:]}")
    result: dict[str, Any] = json.loads(done.stdout.splitlines()[-1])
    print(name, policy, result, file=sys.stderr, flush=True)
    return result


def row_of(name: str, steps: int, policy: dict[str, Any]) -> list[str]:
    plain_peak = max(measure(name, 2, None, LEAN_MALLOC)["peaks"])
    lean = measure(name, steps, {**policy, "host_pool_size": 0}, LEAN_MALLOC)
    plain_time = min(measure(name, steps, None, WARM_MALLOC)["seconds"])
    seconds = measure(name, steps, policy, WARM_MALLOC)["seconds"]
    ratios = (
        lean["saved_bytes"] / lean["stored_bytes"],
        plain_peak / max(lean["peaks"]),
        min(seconds) / plain_time,
        max(seconds) / plain_time,
    )
    return [name, *(f"{ratio:.2f}" for ratio in ratios)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--format", help="the policy's `format`")
    parser.add_argument("--job", choices=MODELS, help="train in this process, and print a line of JSON")
    options = parser.parse_args()
    if options.job:
        print(json.dumps(train(options.job, options.steps)))
        return
    policy = {"format": options.format} if options.format else {"method": "auto"}
    heads = "Model", "Ratio", "Peak below plain", "Fastest step over plain", "Slowest, a sampled one"
    print(table(heads, (row_of(name, options.steps, policy) for name in options.models)))


if __name__ == "__main__":
    main()
