"""Follows each piece of a report's advice, and tries its estimates. Writes the table of docs/advice.md.

An 8-bit optimizer is tried only if bitsandbytes is installed, and bfloat16 only with `--bfloat16`, as most
processors take dozens of times as long for it.
"""

from __future__ import annotations

import argparse
import importlib.util
import math
from typing import Any, Iterator, NamedTuple

import yaml  # type: ignore[import-untyped]
from measuring import DOCS, LEAN_MALLOC, measure, measure_with_summary, read_table, replace_table, table

MODELS = ("alexnet", "resnet50", "distilgpt2", "smollm-lora")
PAGE = DOCS / "advice.md"
HEADS = ["Model", "Change", "Peak before, MiB", "Promised", "Measured", "Off by"]
STEPS = 3  # The first bounds, the optimizer's state, and a sample beside that.
MIB = 2**20
TOLERANCE = 0.15


class Outcome(NamedTuple):
    change: str
    before: float
    promised: float
    measured: float
    is_promise: bool = True

    @property
    def error(self) -> float:
        return self.measured / self.promised - 1


def peak_of(job: list[object], *arguments: object, policy: dict[str, Any] | None, **variables: str) -> float:
    """The whole process's, in MiB, as the job itself reads it from the kernel."""
    result = measure(*job, *arguments, policy=policy, **variables)
    return result["start_mib"] + result["growth_mib"]


def arguments_for(kind: str, batch: float, tries_bfloat16: bool) -> list[object] | None:
    """What job.py has to be told for a change to the script, if it can make that change."""
    changes: dict[str, list[object]] = {
        "micro_batch": ["--batch", math.ceil(batch / 2), "--accumulate", 2],
        "sharding": ["--shard"],
        "fused_optimizer": ["--optimizer", "fused"],
    }
    if tries_bfloat16:
        changes["bfloat16"] = ["--bfloat16"]
    if importlib.util.find_spec("bitsandbytes"):
        changes["8bit_optimizer"] = ["--optimizer", "8bit"]
    return changes.get(kind)


def outcomes_of(model: str, options: argparse.Namespace) -> Iterator[Outcome]:
    policy = {"method": options.method}
    job: list[object] = [model, "--steps", STEPS, *(("--batch", options.batch) if options.batch else ())]
    result, summary = measure_with_summary(*job, policy=policy)
    before = summary["peak_bytes"] / MIB
    rest = (summary["peak_parts"]["rest"] - summary["rest_before_training_bytes"]) / MIB
    print(f"{model}: the rest is {rest / result['growth_mib']:.1%} of the growth", flush=True)

    for advice in summary["advice"]:
        arguments = (
            [] if "policy" in advice else arguments_for(advice["kind"], result["batch"], options.bfloat16)
        )
        if arguments is None:
            print(f"{model}: not followed: {advice['text']}", flush=True)
            continue
        changed = {**policy, **yaml.safe_load(advice.get("policy", "{}"))}
        measured = peak_of(job, *arguments, policy=changed)
        yield Outcome(f"`{advice['kind']}`", before, advice["peak_bytes"] / MIB, measured)

    least = summary["what_if"]["least_limit_bytes"]
    yield Outcome(
        "The least limit", before, least / MIB, peak_of(job, policy={**policy, "memory_limit": least})
    )
    plain = summary["what_if"]["without_libcomet_bytes"] / MIB
    yield Outcome("No libcomet", before, plain, peak_of(job, policy=None, **LEAN_MALLOC))
    yield Outcome("The same, untuned `malloc`", before, plain, peak_of(job, policy=None), is_promise=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--method", default="auto", help="of the run whose advice is followed")
    parser.add_argument("--batch", type=int)
    parser.add_argument("--bfloat16", action="store_true")
    options = parser.parse_args()
    misses = []
    for model in options.models:
        outcomes = list(outcomes_of(model, options))
        name = model + (f", batch {options.batch}" if options.batch else "")
        name += f", `{options.method}`" if options.method != "auto" else ""
        misses += [
            (model, each.change) for each in outcomes if each.is_promise and abs(each.error) > TOLERANCE
        ]
        rows = [
            [name, each.change, *(f"{mib:.0f}" for mib in each[1:4]), f"{each.error:+.0%}"]
            for each in outcomes
        ]
        print(table(HEADS, rows), flush=True)
        others = [row for row in read_table(PAGE, "advice") if row[0] != name]
        replace_table(PAGE, "advice", table(HEADS, sorted(others + rows, key=lambda row: row[0])))
    if misses:
        raise SystemExit(f"off by over {TOLERANCE:.0%}: {misses}")


if __name__ == "__main__":
    main()
