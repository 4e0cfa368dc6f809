"""Step time against peak memory as `memory_limit` falls, beside PyTorch's own ways of saving memory.

Writes the table and the plot of docs/performance.md.
"""

from __future__ import annotations

import argparse
from typing import Any

from measuring import DOCS, LIBCOMET_STEPS, grown_since, measure, measure_peer, pyplot, replace_table, table

SHARES = (1.1, 0.5, 0.3, 0.17)  # Of plain training's growth.
PEERS = {
    "plain": ("none",),
    "checkpointing": ("checkpoint",),
    "`save_on_cpu`": ("cpu",),
    "`activation_memory_budget` 0.5": ("partition", "--activation-budget", "0.5"),
    "`activation_memory_budget` 0.1": ("partition", "--activation-budget", "0.1"),
}


def plot(peers: dict[str, tuple[float, float]], curves: dict[str, list[tuple[float, float]]]) -> None:
    figure, axes = pyplot().subplots(figsize=(7.5, 3.6), layout="constrained")
    for name, points in curves.items():
        axes.plot(*zip(*sorted(points)), marker=".", label=name.replace("`", ""))
    for (name, point), marker in zip(peers.items(), "osD^v"):
        axes.scatter(
            *point, marker=marker, facecolors="none", edgecolors="black", s=50, label=name.replace("`", "")
        )
    axes.set(xlabel="peak, MiB", ylabel="step time over plain", xlim=(0, None))
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(DOCS / "images/limits.svg", metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="llama")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--offload-dir", default=str(DOCS.parent / "build/offload"))
    options = parser.parse_args()
    job = options.model, "--batch", options.batch
    peers = {name: measure_peer(*job, "--saving", *saving) for name, saving in PEERS.items()}
    plain = peers["plain"]

    def point(result: dict[str, float]) -> tuple[float, float]:
        return result["growth_mib"], result["step_s"] / plain["step_s"]

    def row(name: str, allowed: str, result: dict[str, float]) -> list[str]:
        return [name, allowed, f"{point(result)[0]:.0f}", f"{point(result)[1]:.2f}"]

    rows = [row(name, "", result) for name, result in peers.items()]
    curves: dict[str, list[tuple[float, float]]] = {}
    sweeps: list[tuple[str, dict[str, Any], tuple[float, ...]]] = [
        ("libcomet", {}, SHARES),
        ("libcomet with `offload_dir`", {"offload_dir": options.offload_dir}, SHARES[-1:]),
    ]
    for name, policy, shares in sweeps:
        for share in shares:
            allowed = share * plain["growth_mib"]
            limit = f"{plain['start_mib'] + allowed:.0f}MiB"
            result = measure(*job, "--steps", LIBCOMET_STEPS, policy={**policy, "memory_limit": limit})
            result = grown_since(plain["start_mib"], result)
            curves.setdefault(name, []).append(point(result))
            rows.append(row(name, f"{allowed:.0f}", result))
    text = table(["Run", "Allowed, MiB", "Peak, MiB", "Step time over plain"], rows)
    print(text)
    replace_table(DOCS / "performance.md", "limits", text)
    plot({name: point(result) for name, result in peers.items()}, curves)


if __name__ == "__main__":
    main()
