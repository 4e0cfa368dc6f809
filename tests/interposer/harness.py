"""Runs a function in a forked process, with or without the library: a process has one policy for life.

Forking from a parent that has imported PyTorch, and has run nothing, saves seconds a test.
"""

from __future__ import annotations

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path
from typing import NamedTuple

import torch
import torch._dynamo

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("LIBCOMET_BUILD_DIR", ROOT / "build"))
sys.path.insert(0, str(BUILD))

import comet_runtime  # noqa: E402

STORE_EVERYTHING = {"method": "lossless", "min_ratio": 0}


class Outcome(NamedTuple):
    value: object
    error: str | None  # The type of the exception that it raised.
    said: str
    events: list[dict]

    def of(self, kind):
        return [event for event in self.events if event["event"] == kind]

    @property
    def stored(self):
        return sum(event["tensors_stored"] for event in self.of("exit"))

    @property
    def ratio(self):
        step = self.of("step")[-1]
        return step["saved_bytes"] / step["stored_bytes"]

    @property
    def places(self):
        return self.of("detail")[-1]["places"]

    @property
    def warnings(self):
        return [line for line in self.said.splitlines() if line.startswith("libcomet: warn")]


def policy_name(policy, folder):
    if not isinstance(policy, dict):
        return policy
    path = Path(folder, "policy.yaml")
    path.write_text(json.dumps(policy))
    return str(path)


def read_events(folder):
    files = sorted(Path(folder).glob("*.jsonl"))
    return [json.loads(line) for file in files for line in file.read_text().splitlines()]


def _child(function, arguments, policy, folder):
    with open(Path(folder, "said"), "w") as said:
        os.dup2(said.fileno(), 2)
    sys.stderr = sys.__stderr__
    os.environ["LIBCOMET_REPORT_DIR"] = folder
    torch.set_num_threads(1)
    torch.manual_seed(0)
    if policy is not None:
        assert comet_runtime.enable(policy_name(policy, folder))
    try:
        result = function(*arguments), None
    except BaseException as error:
        traceback.print_exc()
        result = None, type(error).__name__
    torch.save(result, Path(folder, "result"))
    if policy is not None:
        comet_runtime._native.finish()


def run(function, policy=None, *arguments, may_raise=False, may_warn=False):
    with tempfile.TemporaryDirectory() as folder:
        context = multiprocessing.get_context("fork")
        child = context.Process(target=_child, args=(function, arguments, policy, folder))
        child.start()
        child.join(600)
        child.kill()
        said = Path(folder, "said").read_text()
        assert child.exitcode == 0, said
        outcome = Outcome(*torch.load(Path(folder, "result"), weights_only=False), said, read_events(folder))
    assert may_raise or outcome.error is None, said
    assert may_warn or not outcome.warnings, said
    return outcome


def preloaded(*command, policy="auto", preload=BUILD / "libcomet.so", status=0, **variables):
    """Runs a command in the current folder. Reports go to its default place there."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("LIBCOMET_")}
    chosen = {"LD_PRELOAD": preload, "LIBCOMET_POLICY": policy_name(policy, "."), **variables}
    done = subprocess.run(
        [str(word) for word in command],
        env={**inherited, "OMP_NUM_THREADS": "1", **{name: str(value) for name, value in chosen.items()}},
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def as_bytes(tensors):
    dense = (each.detach().to_dense().resolve_conj().resolve_neg().contiguous() for each in tensors)
    return [each.reshape(-1).view(torch.uint8).numpy().tobytes() for each in dense]


def squared_norm(tensors):
    return sum(float((abs(each) ** 2).sum()) for each in tensors)


def as_arrays(tensors):
    dense = (each.detach().to_dense().resolve_conj().resolve_neg() for each in tensors)
    return [each.to(torch.complex128 if each.is_complex() else torch.float64).numpy() for each in dense]


def relative_error(seen, exact):
    assert len(seen) == len(exact) > 0
    seen, exact = as_arrays(seen), as_arrays(exact)
    return (squared_norm(a - b for a, b in zip(seen, exact)) / squared_norm(exact)) ** 0.5


def resident_bytes(field="VmRSS"):
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) << 10


def peak_growth(work):
    Path("/proc/self/clear_refs").write_text("5")
    before = resident_bytes()
    work()
    return resident_bytes("VmHWM") - before


torch.set_num_threads(1)  # A child that is forked after an OpenMP region would hang in its own first.
