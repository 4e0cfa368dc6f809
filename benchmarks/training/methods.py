"""Trains the same models under each method, and writes the tables and the plot of docs/methods.md."""

from __future__ import annotations

import argparse
import os
import statistics
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import papers
from measuring import DOCS, measure, replace_table, scatter, table

PUBLISHED: dict[str, dict[str, Any]] = {
    "comet": {"method": "comet"},
    "comet, `loss: largest`": {"method": "comet", "comet": {"loss": "largest"}},
    "acgc": {"method": "acgc"},
    "gist, FP16": {"method": "gist"},
    "gist, FP8": {"method": "gist", "gist": {"precision": "fp8"}},
}
COMPARED: dict[str, tuple[object, ...]] = {
    "resnet8": ("--learn", "--steps", 120),
    "resnet50": ("--batch", 4, "--steps", 10),
    "efficientnet_b0": ("--batch", 4, "--steps", 10),
    "small-llama": ("--learn", "--steps", 120),
}
PLAIN_AND_AUTO: tuple[dict[str, Any] | None, ...] = None, {}
# Steps and seeds.
CHECKED = {"small-llama": (1000, 3), "pretrained-resnet18": (100, 1), "pretrained-gpt2": (30, 1)}


def score_text(workload: str, score: float) -> str:
    return f"accuracy {score:.1f}%" if "resnet" in workload else f"loss {score:.3f}"


def measure_all(jobs: list[tuple[tuple[object, ...], dict[str, Any] | None]]) -> list[dict[str, float]]:
    """One on each core, since none is timed against another."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(
            pool.map(lambda job: measure(*job[0], "--noise", 4, policy=job[1], OMP_NUM_THREADS="1"), jobs)
        )


def compare() -> None:
    rows, panels = [], {}
    for workload, options in COMPARED.items():
        arguments = workload, *options
        # COMET bounds the activations of convolutions alone.
        methods = {
            name: each for name, each in PUBLISHED.items() if "llama" not in workload or "comet" not in name
        }
        if "--learn" not in options:  # The large models get each method's defaults alone.
            methods = {name: each for name, each in methods.items() if len(each) == 1}
        policies: dict[str, dict[str, Any] | None] = {"plain": None} if "--learn" in options else {}
        policies.update({"auto": {}, **methods})
        found = dict(zip(policies, measure_all([(arguments, policy) for policy in policies.values()])))
        at_same_noise = [(arguments, {"gradient_noise": min(found[name]["noise"], 1)}) for name in methods]
        rivals = dict(zip(methods, measure_all(list(at_same_noise))))
        for name, run in found.items():
            rival = f"{rivals[name]['ratio']:.1f}, at {rivals[name]['noise']:.2g}" if name in rivals else ""
            score = score_text(workload, run["score"]) if "score" in run else ""
            rows.append([workload, name, f"{run.get('ratio', 1):.1f}", f"{run['noise']:.2g}", rival, score])
        points = {
            name.replace("`", ""): (run["noise"], run["ratio"])
            for name, run in found.items()
            if name in methods
        }
        curve = sorted((run["noise"], run["ratio"]) for run in (found["auto"], *rivals.values()))
        panels[workload] = points, curve
    heads = "Model", "Method", "Ratio", "Noise", "`auto`, asked for that noise", "Held out"
    replace_table(DOCS / "methods.md", "comparison", table(heads, rows))
    scatter(
        DOCS / "images/methods.svg",
        {workload: points for workload, (points, _) in panels.items()},
        {"xscale": "log", "xlabel": "gradient noise", "ylabel": "ratio"},
        {workload: ("auto", curve) for workload, (_, curve) in panels.items()},
    )


def check() -> None:
    rows = []
    for workload, (steps, seeds) in CHECKED.items():
        options = workload, "--learn", "--steps", steps
        found = measure_all(
            [((*options, "--seed", seed), policy) for seed in range(seeds) for policy in PLAIN_AND_AUTO]
        )
        plain, ours = found[::2], found[1::2]
        scores = (
            score_text(workload, statistics.mean(run["score"] for run in runs)) for runs in (plain, ours)
        )
        ratio, noise = (statistics.mean(run[key] for run in ours) for key in ("ratio", "noise"))
        sampling = statistics.mean(run["sampling_seconds"] / run["total_s"] for run in ours)
        rows.append(
            [workload, f"{steps} x {seeds}", *scores, f"{ratio:.1f}", f"{noise:.2g}", f"{sampling:.1%}"]
        )
    heads = "Model", "Steps x seeds", "Plain", "`auto`", "Ratio", "Noise", "Time sampling"
    replace_table(DOCS / "methods.md", "quality", table(heads, rows))


TABLES = {
    "comparison": compare,
    "quality": check,
    "comet": papers.comet,
    "acgc": papers.acgc,
    "gist": papers.gist,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=TABLES, nargs="+", default=list(TABLES))
    for name in parser.parse_args().only:
        TABLES[name]()
