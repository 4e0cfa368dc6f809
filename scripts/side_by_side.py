"""Trains an example without the library and with it, and prints the results."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# For all runs of either, a few minutes on two cores. A later --steps overrides these.
CLASSIFIER = ["train.py", "--steps", "60"]
FINE_TUNING = ["finetune.py", "--steps", "10"]
FORMATS = ("entropy", "fixed_rate")
# Label, key, format, and how to word the change.
ROWS = [
    ("Memory that training adds", "growth_mib", "{:,.0f} MiB", "less"),
    ("Peak memory", "peak_mib", "{:,.0f} MiB", "less"),
    ("Time a step", "step_seconds", "{:.3f} s", "percent"),
    ("Training loss", "loss", "{:.3f}", ""),
    ("Test accuracy", "accuracy", "{:.1%}", ""),
    ("Validation loss", "validation_loss", "{:.4f}", ""),
]


def train(title: str, launcher: list[str], example: list[str] = CLASSIFIER) -> dict[str, float]:
    print(f"\n{title}", flush=True)
    with tempfile.TemporaryDirectory() as directory:
        results = Path(directory) / "results.json"
        given = [each for each in sys.argv[1:] if each != "--finetune"]
        script = [sys.executable, str(ROOT / "examples" / example[0]), *example[1:], *given]
        status = subprocess.call([*launcher, *script, "--results", str(results)])
        if status != 0 or not results.exists():
            raise SystemExit(status)
        figures: dict[str, float] = json.loads(results.read_text())
    return figures


def change(kind: str, plain: float, compressed: float) -> str:
    if not kind or min(plain, compressed) <= 0:
        return ""
    if kind == "less" and compressed < plain:
        return f"{plain / compressed:.1f}x less"
    return f"{compressed / plain - 1:+.0%}"


def train_under_each_format(cometctl: str, on_gpu: bool) -> dict[str, dict[str, float]]:
    """Only the device's default format leaves a report behind."""
    default, other = reversed(FORMATS) if on_gpu else FORMATS
    runs = {
        default: train(f"The same script, with LD_PRELOAD=libcomet.so ({default})", [cometctl, "run", "--"])
    }
    with tempfile.TemporaryDirectory() as directory:
        policy = Path(directory, f"{other}.yaml")
        policy.write_text(f"format: {other}\n")
        launcher = [cometctl, "run", "--policy", str(policy), "--report-dir", directory, "--"]
        runs[other] = train(f"And with `format: {other}`", launcher)
    return runs


def compare_fine_tuning(cometctl: str) -> dict[str, dict[str, float]]:
    return {
        "checkpoints": train("With gradient checkpointing", [], [*FINE_TUNING, "--checkpointing"]),
        "libcomet": train(
            "The plain script, with LD_PRELOAD=libcomet.so", [cometctl, "run", "--"], FINE_TUNING
        ),
    }


def main() -> None:
    cometctl, fine_tunes = str(ROOT / "build" / "cometctl"), "--finetune" in sys.argv
    plain = train("Plain PyTorch", [], FINE_TUNING if fine_tunes else CLASSIFIER)
    device = str(plain["device"])
    if fine_tunes:
        runs = compare_fine_tuning(cometctl)
    elif os.environ.get("LIBCOMET_POLICY"):
        runs = {"libcomet": train("The same script, with LD_PRELOAD=libcomet.so", [cometctl, "run", "--"])}
    else:
        runs = train_under_each_format(cometctl, device.startswith("cuda"))
    print(f"\n{'On ' + device:<28}{'plain':>12}" + "".join(f"{name:>12}{'':13}" for name in runs).rstrip())
    for label, key, style, kind in (row for row in ROWS if row[1] in plain):
        cells = "".join(
            f"{style.format(run[key]):>12}   {change(kind, plain[key], run[key]):<10}"
            for run in runs.values()
        )
        print(f"{label:<28}{style.format(plain[key]):>12}{cells}".rstrip())
    shortest = min(cometctl, os.path.relpath(cometctl), key=len)
    print(f"\nFor each layer: {shortest} report [--html report.html]")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        raise SystemExit(130) from None
