"""What a `memory_budget` costs a job that already fits in it.

The cost is less than a machine's speed moves between runs, so the jobs take turns, one step each.
"""

from __future__ import annotations

import argparse
import contextlib
import statistics
import subprocess

from measuring import WARM_MALLOC, command_of, environment, table

WARM_UP = 2  # Steps.


def step(job: subprocess.Popen[str]) -> tuple[float, float]:
    """Its seconds and its loss."""
    assert job.stdin and job.stdout
    print(file=job.stdin, flush=True)
    if not (line := job.stdout.readline()):
        raise SystemExit(f"{job.args!r} failed")
    seconds, loss = map(float, line.split())
    return seconds, loss


def row_of(model: str, steps: int) -> list[str]:
    command = command_of(model, "--paced", "--steps", WARM_UP + steps + 1)
    settings = environment({"memory_budget": "100%"}), environment(None), environment(None, **WARM_MALLOC)
    with contextlib.ExitStack() as stack:
        pipe = subprocess.PIPE
        jobs = [
            stack.enter_context(subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, text=True))
            for env in map(stack.enter_context, settings)
        ]
        turns = [[step(job) for job in jobs] for _ in range(WARM_UP + steps)]
    row = [model]
    for peer in (1, 2):
        low, middle, high = statistics.quantiles(turn[0][0] / turn[peer][0] for turn in turns[WARM_UP:])
        row.append(f"{middle:.3f} ({low:.3f} to {high:.3f})")
    return [*row, "yes" if all(turn[0][1] == turn[1][1] for turn in turns) else "no"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["resnet18", "llama"])
    parser.add_argument("--steps", type=int, default=12)
    options = parser.parse_args()
    heads = "Model", "Step time over plain", "Over plain with a warm `malloc`", "Identical losses"
    print(table(heads, (row_of(model, options.steps) for model in options.models)))


if __name__ == "__main__":
    main()
