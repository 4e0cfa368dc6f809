"""Measures COMET, AC-GC and Gist as their papers count, for the tables of docs/methods.md."""

from __future__ import annotations

import math
from typing import Any

from measuring import DOCS, measure, measure_with_summary, replace_table, table

PAGE = DOCS / "methods.md"
# The ratio on convolutions' activations, and the peak in GB without and with COMET.
COMET_PUBLISHED = {
    "alexnet": (13.5, 2.17, 0.85),
    "vgg16": (11.1, 17.29, 5.04),
    "resnet18": (10.7, 5.16, 1.37),
    "resnet50": (11.0, 15.57, 4.40),
}
# libcomet's allocator and nothing else, so that no saving is the allocator's.
UNCOMPRESSED: dict[str, Any] = {"method": "fixed", "fixed": "uncompressed", "host_pool_size": "16GiB"}


def total(places: list[dict[str, Any]], key: str) -> int:
    return sum(place[key] for place in places)


def comet() -> None:
    rows = []
    for model, (ratio, before, after) in COMET_PUBLISHED.items():
        plain = measure(model, "--steps", 4, policy=UNCOMPRESSED)
        ours, summary = measure_with_summary(model, "--steps", 10, policy={"method": "comet"})
        coded = [place for place in summary["places"] if place["encoding"] == "lorenzo"]
        rows.append(
            [
                model,
                f"{ratio:.1f}",
                f"{total(coded, 'saved_bytes') / total(coded, 'stored_bytes'):.1f}",
                f"{before / after:.1f}x",
                f"{plain['growth_mib'] / ours['growth_mib']:.1f}x, from {plain['growth_mib']:.0f} MiB",
                f"{ours['step_s'] / plain['step_s'] - 1:+.0%}",
            ]
        )
    heads = "Model", "Ratio: published", "Here", "Peak lower by: published", "Here", "Time here"
    replace_table(PAGE, "comet", table(heads, rows))


def acgc() -> None:
    """Beside each layer's bits are those that `auto` gives the same tensor, with no recipe."""
    options = "resnet8", "--learn", "--steps", 128
    bounded, predicted, measured = (
        {
            (place["module"], place["op"]): place
            for place in measure_with_summary(*options, policy=policy)[1]["places"]
        }
        for policy in (
            {"method": "acgc"},
            {"method": "acgc", "acgc": {"codec": "autocusz"}},
            {"recompute": "none"},
        )
    )

    def bits(place: dict[str, Any]) -> str:
        return f"{8 * place['stored_bytes'] / math.prod(place['shape']):.1f}"

    lossy = {key: place for key, place in bounded.items() if "absolute_bound" in place}
    whole = total(list(bounded.values()), "stored_bytes")
    rows = [
        [
            f"`{key[0]}`",
            place["role"].replace("_", " "),
            f"{place['stored_bytes'] / whole:.0%}",
            f"{place['absolute_bound']:.2g}",
            *(bits(each[key]) for each in (bounded, predicted, measured)),
        ]
        for key, place in lossy.items()
    ]
    heads = (
        "Layer",
        "Kind",
        "Of stored bytes",
        "Least bound",
        "Bits a value",
        "With `autocusz`",
        "Under `auto`",
    )
    replace_table(PAGE, "acgc", table(heads, rows))


def gist() -> None:
    rows = []
    for model in ("alexnet", "vgg16"):
        options = model, "--steps", 4, "--maps-only"
        plain = measure(*options, policy=UNCOMPRESSED)
        for precision in ("exact", "fp16", "fp10", "fp8"):
            ours = measure(*options, policy={"method": "gist", "gist": {"precision": precision}})
            footprint = f"{plain['growth_mib'] / ours['growth_mib']:.2f}x, from {plain['growth_mib']:.0f} MiB"
            time = f"{ours['step_s'] / plain['step_s'] - 1:+.0%}"
            rows.append([model, f"`{precision}`", f"{ours['ratio']:.1f}", footprint, time])
    replace_table(PAGE, "gist", table(("Model", "Precision", "Ratio", "Footprint lower by", "Time"), rows))
