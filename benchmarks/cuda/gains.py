"""What each kind of cuDNN program gains on the simulated device. Writes the first table of docs/cudnn.md."""

from __future__ import annotations

import gzip
import json
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path += [str(ROOT / "benchmarks/training"), str(ROOT / "tests/cudnn")]
from cudnn_support import BUILD, DATA, run  # noqa: E402
from measuring import DOCS, replace_table, table  # noqa: E402

STEPS = 8


def row_for(name: str, *command: object) -> list[str]:
    plain, exact, usual = (run(*map(str, command), policy=each) for each in (None, "method: lossless", ""))
    if exact.results() != plain.results():
        raise SystemExit(f"{name}: lossless training differs from plain training")
    remarks = json.loads(usual.cometctl("--json"))["remarks"]
    ruled = [
        run(*map(str, command), policy=each["policy"]) for each in remarks if each["kind"] == "own_kernels"
    ]
    gains = [f"{plain.peak / each.peak:.1f}x" for each in (exact, usual, *ruled)]
    return [name, f"{plain.peak / 1024:,.0f} KiB", *gains, *[""] * (1 - len(ruled))]


def main() -> None:
    darknet = subprocess.check_output([ROOT / "scripts/darknet"], text=True).strip()
    with tempfile.TemporaryDirectory() as folder:
        for name in ("train-images-idx3-ubyte", "train-labels-idx1-ubyte"):
            Path(folder, name).write_bytes(gzip.decompress((DATA / f"{name}.gz").read_bytes()))
        example = (
            BUILD / "examples/cudnn/cudnn_train",
            folder,
            f"steps={STEPS}",
            "layers=16",
            "batch=4",
            "channels=4",
        )
        rows = [
            row_for("cuDNN for everything, and each buffer allocated once", *example, "legacy"),
            row_for("The same, allocating as it goes", *example, "backend"),
            row_for("A ReLU kernel of its own", *example, "legacy", "own_relu"),
            row_for(
                "Darknet: many kernels of its own, and gradient buffers for each layer",
                darknet,
                STEPS,
                4,
                4,
                6,
                "leaky",
            ),
        ]
    heads = (
        "Program",
        "Plain peak",
        "Lower by: `lossless`",
        "`auto`",
        "With the rules that the report suggests",
    )
    replace_table(DOCS / "cudnn.md", "gains", table(heads, rows))


if __name__ == "__main__":
    main()
