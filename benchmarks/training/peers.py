"""Peak memory and step time beside the alternatives. Writes the tables and plot of docs/performance.md."""

from __future__ import annotations

import argparse
import functools
import statistics

from batch_search import largest_batch
from measuring import (
    DOCS,
    LEAN_MALLOC,
    LIBCOMET_STEPS,
    environment,
    grown_since,
    measure,
    measure_in,
    measure_peer,
    read_table,
    replace_table,
    scatter,
    summary_of,
    table,
)

HEADLINE_MODELS = ("smollm-lora", "resnet50")
# Their blocks are all alike, so the compiler has one to compile, and not one for each shape.
LANGUAGE_MODELS = ("smollm-lora", "distilgpt2", "llama")
MODELS = (
    *HEADLINE_MODELS,
    "distilgpt2",
    "llama",
    "vit_b_16",
    "efficientnet_b0",
    "resnet18",
    "alexnet",
    "vgg16",
)
# VGG-16 takes five times as long as AlexNet, and shows the same.
FULL_MODELS = tuple(model for model in MODELS if model != "vgg16")
PAGE = DOCS / "performance.md"
LIMIT_MIB = 2048
HEADS = {
    "peers": [
        "Model",
        "Run",
        "Peak, MiB",
        "Below plain",
        "Step, s",
        "Over plain",
        "Peak while timed",
        "Ratio",
    ],
    "largest": ["Model", "Run", "Batch", "Peak, MiB", "The report's estimate"],
}
PEERS = {"plain": ("none",), "checkpointing": ("checkpoint",)}
PARTITIONER = {"`activation_memory_budget` 0.1": ("partition", "--activation-budget", "0.1")}


def one_round(model: str) -> dict[str, dict[str, float]]:
    peers = {**PEERS, **(PARTITIONER if model in LANGUAGE_MODELS else {})}
    results = {name: measure_peer(model, "--saving", *saving) for name, saving in peers.items()}
    ours = grown_since(results["plain"]["start_mib"], measure(model, "--steps", LIBCOMET_STEPS, policy={}))
    return {**results, "libcomet": {**ours, "timed_growth_mib": ours["growth_mib"]}}


def rows_of(model: str, count: int) -> list[list[str]]:
    rounds = [one_round(model) for _ in range(count)]

    def median(name: str, key: str) -> float:
        return statistics.median(each[name][key] for each in rounds)

    rows = []
    for name in rounds[0]:
        peak, seconds = median(name, "growth_mib"), median(name, "step_s")
        memory = f"{peak:.0f}", f"{median('plain', 'growth_mib') / peak:.1f}x"
        time = f"{seconds:.2f}", f"{seconds / median('plain', 'step_s'):.2f}"
        ratio = f"{median(name, 'ratio'):.1f}" if name == "libcomet" else ""
        rows.append([model, name, *memory, *time, f"{median(name, 'timed_growth_mib'):.0f}", ratio])
    return rows


def trial(model: str, name: str, start_mib: float, batch: int) -> dict[str, float]:
    # The optimizer's state is there from step 2 on. libcomet's peak needs step 3, a sample.
    if name == "libcomet":
        return grown_since(start_mib, measure(model, "--batch", batch, "--steps", 3, policy={}))
    return measure(model, "--batch", batch, "--steps", 2, "--saving", *PEERS[name], **LEAN_MALLOC)


def estimated_batches(model: str, memory_mib: float) -> dict[str, int]:
    """From the report of one run at the usual batch."""
    with environment({}) as env:
        measure_in(env, model, "--steps", 3)
        estimates = summary_of(env["LIBCOMET_REPORT_DIR"], "--memory", f"{memory_mib:.0f}MiB")["what_if"]
    return {
        "plain": estimates["largest_batch_without_libcomet"]["size"],
        "libcomet": estimates["largest_batch"]["size"],
    }


def largest_rows_of(model: str) -> list[list[str]]:
    start_mib = measure(model, "--batch", 1, "--steps", 1, **LEAN_MALLOC)["start_mib"]
    # One trial near the limit takes minutes, so a search starts from the page's batch, or else the estimate.
    estimates = estimated_batches(model, start_mib + LIMIT_MIB)
    known = {row[1]: int(row[2]) for row in read_table(PAGE, "largest") if row[0] == model and row[3]}
    rows = []
    for name in (*PEERS, "libcomet"):
        first = known.get(name, estimates.get(name, estimates["libcomet"] // 2))
        found = largest_batch(functools.partial(trial, model, name, start_mib), max(first, 1), LIMIT_MIB)
        figures = [f"{found['batch']:.0f}", f"{found['growth_mib']:.0f}"] if found else ["none", ""]
        rows.append([model, name, *figures, str(estimates.get(name, ""))])
    return rows


def publish(name: str, fresh: list[list[str]]) -> None:
    """The page keeps its rows of the other models."""
    print(table(HEADS[name], fresh), flush=True)
    rows = [row for row in read_table(PAGE, name) if row[0] != fresh[0][0]] + fresh
    replace_table(PAGE, name, table(HEADS[name], sorted(rows, key=lambda row: MODELS.index(row[0]))))


def plot() -> None:
    panels: dict[str, dict[str, tuple[float, float]]] = {}
    for model, name, peak, _, _, time, *_ in read_table(PAGE, "peers"):
        panels.setdefault(model, {})[name.replace("`", "")] = float(time), float(peak)
    scatter(DOCS / "images/peers.svg", panels, {"xlabel": "step time over plain", "ylabel": "peak, MiB"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="eight models, and ResNet-50's largest batch")
    parser.add_argument("--largest", action="store_true", help="the largest batch in 2 GiB alone")
    parser.add_argument("--models", nargs="+", choices=MODELS)
    parser.add_argument("--rounds", type=int, default=1, help="each figure is their median")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not options.largest:
        for model in options.models or (FULL_MODELS if options.full else HEADLINE_MODELS):
            publish("peers", rows_of(model, options.rounds))
            plot()
    if options.largest or options.full:
        for model in options.models or ("resnet50",):
            publish("largest", largest_rows_of(model))


if __name__ == "__main__":
    main()
