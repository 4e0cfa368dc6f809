"""Peak memory and step time beside the alternatives. Writes the tables and plot of docs/performance.md."""

from __future__ import annotations

import argparse
import functools
import statistics
from typing import Any, NamedTuple

from batch_search import largest_batch
from measuring import DOCS, measure, read_table, replace_table, scatter, table

MODELS = ("alexnet", "vgg16", "resnet18", "resnet50", "efficientnet_b0", "vit_b_16", "llama")
PAGE = DOCS / "performance.md"
LIMIT_MIB = 4096
FIRST_BATCH = 16
HEADS = {
    "peers": ["Model", "Run", "Ratio", "Peak, MiB", "Below plain", "Step, s", "Over plain"],
    "largest": ["Model", "Run", "Batch", "Peak, MiB", "Samples a second"],
}


class Peer(NamedTuple):
    saving: str = "none"
    policy: dict[str, Any] | None = None

    @property
    def compresses(self) -> bool:
        return self.policy == {}


# The library with nothing to do but serve PyTorch from its pool of huge pages, all kept warm.
POOL_ALONE = {"method": "fixed", "fixed": "uncompressed", "host_pool_size": "16GiB"}
PEERS = {
    "plain": Peer(),
    "plain, our allocator": Peer(policy=POOL_ALONE),
    "checkpointing, our allocator": Peer("checkpoint", POOL_ALONE),
    "saved as bf16, our allocator": Peer("bf16", POOL_ALONE),
    "libcomet": Peer(policy={}),
    "libcomet and checkpointing": Peer("checkpoint", {}),
}


def run(model: str, peer: Peer, steps: int, *more: object) -> dict[str, float]:
    return measure(model, "--saving", peer.saving, "--steps", steps, *more, policy=peer.policy)


def rows_of(model: str, count: int) -> list[list[str]]:
    # Under libcomet, bounds settle and samples thin out over the first steps.
    rounds = [
        {name: run(model, peer, 12 if peer.compresses else 4) for name, peer in PEERS.items()}
        for _ in range(count)
    ]

    def median(name: str, key: str) -> float:
        return statistics.median(each[name][key] for each in rounds)

    rows = []
    for name, peer in PEERS.items():
        peak, seconds = median(name, "growth_mib"), median(name, "step_s")
        ratio = f"{median(name, 'ratio'):.1f}" if peer.compresses else ""
        memory = f"{peak:.0f}", f"{median('plain', 'growth_mib') / peak:.1f}x"
        time = f"{seconds:.2f}", f"{seconds / median('plain', 'step_s'):.2f}"
        rows.append([model, name, ratio, *memory, *time])
    return rows


def trial(model: str, peer: Peer, batch: int) -> dict[str, float]:
    # The optimizer's state is there from step 2 on, which is timed. libcomet's peak needs step 3, a sample.
    return run(model, peer, 3 if peer.compresses else 2, "--batch", batch)


def largest_rows_of(model: str) -> list[list[str]]:
    # One trial near the limit takes minutes, so a search starts from the batch that the page gives.
    known = {row[1]: int(row[2]) for row in read_table(PAGE, "largest") if row[0] == model and row[3]}
    rows = []
    for name, peer in PEERS.items():
        attempt = functools.partial(trial, model, peer)
        if found := largest_batch(attempt, known.get(name, FIRST_BATCH), LIMIT_MIB):
            pace = found["batch"] / found["second_step_s"]
            rows.append([model, name, f"{found['batch']:.0f}", f"{found['growth_mib']:.0f}", f"{pace:.1f}"])
        else:
            rows.append([model, name, "none", "", ""])
    return rows


def publish(name: str, fresh: list[list[str]]) -> None:
    """The page keeps its rows of the other models."""
    print(table(HEADS[name], fresh), flush=True)
    rows = [row for row in read_table(PAGE, name) if row[0] != fresh[0][0]] + fresh
    replace_table(PAGE, name, table(HEADS[name], sorted(rows, key=lambda row: MODELS.index(row[0]))))


def plot() -> None:
    panels: dict[str, dict[str, tuple[float, float]]] = {}
    for model, name, _, peak, _, _, time in read_table(PAGE, "peers"):
        panels.setdefault(model, {})[name] = float(time), float(peak)
    scatter(DOCS / "images/peers.svg", panels, {"xlabel": "step time over plain", "ylabel": "peak, MiB"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="every model, three rounds, the largest batch")
    parser.add_argument("--largest", action="store_true", help="the largest batch in 4 GiB alone")
    parser.add_argument("--models", nargs="+", choices=MODELS)
    options = parser.parse_args()
    for model in options.models or (MODELS if options.full else ("resnet18", "llama")):
        if not options.largest:
            publish("peers", rows_of(model, 3 if options.full else 1))
            plot()
        if options.largest or options.full:
            publish("largest", largest_rows_of(model))


if __name__ == "__main__":
    main()
