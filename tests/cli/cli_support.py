"""Runs cometctl, and writes reports whose right answers are known."""

from __future__ import annotations

import json
import os
import socket
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("LIBCOMET_BUILD_DIR", ROOT / "build"))
COMETCTL = BUILD / "cometctl"
SHORT_TRAINING = ["--steps", "3", "--batch-size", "32", "--test-images", "32"]
MIB = 2**20

HOSTILE_NAMES = [
    "</script><script>window.hacked = 1</script>",
    '<img src=x onerror="window.hacked = 1">',
    "<!--<script>{{script}}",
    '=HYPERLINK("x"),"y"',
    "\x1b[2J\x9b31m\u202e\nnext",
]


def run(*command, status=0, env=None, **options) -> subprocess.CompletedProcess:
    result = subprocess.run(
        [str(word) for word in command],
        env={**os.environ, **{name: str(value) for name, value in (env or {}).items()}},
        capture_output=True,
        encoding="utf-8",
        timeout=900,
        **options,
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result


def cometctl(*arguments, **options) -> subprocess.CompletedProcess:
    return run(COMETCTL, *arguments, **options)


def summary(*arguments) -> dict:
    return json.loads(cometctl("report", "--json", *arguments).stdout)


def flat(text: str) -> str:
    return " ".join(text.split())


def start(**changes) -> dict:
    return {
        "event": "start",
        "format": "libcomet-report",
        "version": 1,
        "run": "job",
        "host": socket.gethostname(),
        "pid": 1,
        "rank": 0,
        "world_size": 1,
        "started": 1000.0,
        "command": ["python", "train.py"],
        "policy": "auto",
        "method": "auto",
        "gradient_noise": 0.02,
        "min_tensor_size": 65536,
        **changes,
    }


def step(number: int, saved: int = 100 * MIB, stored: int = 10 * MIB, **more) -> dict:
    return {"event": "step", "step": number, "saved_bytes": saved, "stored_bytes": stored, **more}


def place(number: int, module: str, saved: int, stored: int, **changes) -> dict:
    return {
        "id": number,
        "module": module,
        "source": "model.py:12",
        "op": "Convolution",
        "field": "input",
        "role": "linear",
        "shape": [saved // 4],
        "type": "float32",
        "encoding": "bounded",
        "relative_bound": 0.25,
        "tensors": 1,
        "saved_bytes": saved,
        "stored_bytes": stored,
        **changes,
    }


def detail(number: int, places: list[dict]) -> dict:
    """Stores each place's tensor in turn, then restores and frees them in reverse."""
    timeline, plain, held = [], 0, 0

    def note(kind, at, size, plain_change=0, held_change=0, duration=0.0):
        nonlocal plain, held
        plain, held = plain + plain_change, held + held_change
        timeline.append([kind, len(timeline) / 100, duration, at["id"] + 100, at["id"], size, plain, held])

    for at in places:
        saved, stored = at["saved_bytes"], at["stored_bytes"]
        note("saved", at, saved, saved, saved)
        note("idle", at, saved)
        note("encoded", at, stored, 0, stored - saved, 0.002)
    note("backward", {"id": 0}, 0)
    for at in reversed(places):
        saved, stored = at["saved_bytes"], at["stored_bytes"]
        note("decoded", at, saved, 0, saved, 0.001)
        note("freed", at, saved, -saved, -saved - stored)
    return {"event": "detail", "step": number, "places": places, "timeline": timeline}


PARTS = [
    *("weights", "gradients", "optimizer", "saved_stored", "saved_in_use", "saved_restored"),
    *("working", "other_tensors", "libcomet", "slack", "rest"),
]


def memory(number: int, phase: str, *points: dict, **changes) -> dict:
    """Each point has some parts in MiB, and perhaps `plain`, for the saved tensors without libcomet."""
    start = 10 * number + ("forward", "backward", "optimizer").index(phase)
    course = [
        [start + index / 10, *(point.get(name, 0) * MIB for name in ("plain", *PARTS))]
        for index, point in enumerate(points)
    ]
    names = {"op": "Convolution", "module": "layer10", "capacity_bytes": 10_000 * MIB}
    return {
        "event": "memory",
        "step": number,
        "phase": phase,
        **names,
        "parts": PARTS,
        "course": course,
        **changes,
    }


MODEL = {"weights": 100, "optimizer": 200, "rest": 300}
WHOLE_STEP = [
    memory(1, "forward", MODEL, {**MODEL, "saved_stored": 100, "working": 50, "plain": 1000}),
    memory(
        1,
        "backward",
        {**MODEL, "gradients": 100},
        {**MODEL, "gradients": 100, "saved_stored": 80, "working": 220, "plain": 800},
    ),
    memory(1, "optimizer", {**MODEL, "gradients": 100, "working": 100}),
]
THREE_PLACES = [
    place(1, "layer2", 9 * MIB, 1 * MIB),
    place(2, "layer10", 80 * MIB, 7 * MIB),
    place(3, "head", 11 * MIB, 2 * MIB),
]
EXIT = {"event": "exit", "tensors_stored": 6}


def lines(*events: dict) -> str:
    return "".join(json.dumps(event) + "\n" for event in events)


def write(name: str, *events: dict, modified: float | None = None) -> Path:
    path = Path("comet-reports") / f"{name}.jsonl"
    path.parent.mkdir(exist_ok=True)
    path.write_text(lines(*events))
    if modified:
        os.utime(path, (modified, modified))
    return path


def write_hostile() -> None:
    places = [
        place(i, name, MIB, MIB, op=name, source=name, role=name, reason="unknown_reader", figures={name: 1})
        for i, name in enumerate(HOSTILE_NAMES)
    ]
    everything = "".join(HOSTILE_NAMES)
    write(
        "hostile",
        start(command=HOSTILE_NAMES, policy=everything, host=everything, framework=everything),
        {"event": "warning", "message": everything},
        step(1, uncompressed={"unknown_reader": 5 * MIB}),
        {"event": "sample", "step": 1, "cause": everything, "action": everything, "measured_noise": 0.1},
        detail(1, places),
        memory(
            1, "backward", MODEL, op=everything, module=everything, optimizer=everything, optimizer_values=1
        ),
        EXIT,
    )
