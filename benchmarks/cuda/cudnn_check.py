"""The rows of gpu-check that try the CUDA tap. On the CPU they run on the simulated libraries."""

from __future__ import annotations

import ctypes
import importlib.util
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from check_plan import BUNDLE, Findings, Plan

STEPS, LEARNING_STEPS = 6, 3

_PYTORCH = """
import hashlib, torch
from torch import nn
torch.manual_seed(0)
torch.backends.cudnn.deterministic = True
layer = lambda: (nn.Conv2d(64, 64, 3, padding=1, bias=False), nn.BatchNorm2d(64), nn.ReLU(True))
model = nn.Sequential(*(module for _ in range(8) for module in layer())).cuda()
for _ in range(6):
    model(torch.randn(64, 64, 56, 56, device="cuda")).square().mean().backward()
print("weights", hashlib.sha256(model[0].weight.grad.cpu().numpy().tobytes()).hexdigest())
"""


def _run(plan: Plan, command: list[str], policy: str | None) -> str:
    nvidia = importlib.util.find_spec("nvidia")
    packages = (nvidia.submodule_search_locations or []) if nvidia else []
    folders = (
        [BUNDLE / "simulator"]
        if plan.quick
        else [lib for each in packages for lib in Path(each).glob("*/lib")]
    )
    path = os.pathsep.join(filter(None, [*map(str, folders), os.environ.get("LD_LIBRARY_PATH")]))
    variables = {**os.environ, "LD_LIBRARY_PATH": path}
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        if policy is not None:
            print(f"tap: cuda\nmethod: {policy}", file=file, flush=True)
            variables.update(
                LD_PRELOAD=str(BUNDLE / "lib/libcomet.so"), LIBCOMET_POLICY=file.name, LIBCOMET_LOG="debug"
            )
        done = subprocess.run(command, env=variables, capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError((done.stderr.splitlines() or [f"it ended with status {done.returncode}"])[-1])
    if warning := re.search(r"libcomet: warning: (.*)", done.stderr):
        raise RuntimeError(warning[1])
    return done.stdout + done.stderr


def _compare(plain: str, exact: str) -> Iterator[Findings]:
    if audit := re.search(r"launches: (\d+) seen, (\d+) by CUPTI", exact):
        yield {"launches_seen": int(audit[1]), "launches_by_cupti": int(audit[2])}
    if re.findall(r"weights (\w+)", plain) != re.findall(r"weights (\w+)", exact):
        raise RuntimeError("lossless training differs from plain training")
    if not re.search(r"step \d+ saved [1-9]", exact):
        raise RuntimeError("no activation was found")


def _train(plan: Plan, command: list[str]) -> Iterator[Findings]:
    outputs = {policy or "plain": _run(plan, command, policy) for policy in (None, "lossless", "auto")}
    for name in ("plain", "auto"):
        steps = re.findall(r"seconds (\S+) bytes_after_\w+ (\d+)", outputs[name])[LEARNING_STEPS:]
        yield {
            f"{name}_ms": round(1e3 * statistics.median(float(seconds) for seconds, _ in steps), 1),
            f"{name}_mib": max(int(used) for _, used in steps) >> 20,
        }
    yield from _compare(outputs["plain"], outputs["lossless"])


def example(plan: Plan, mode: str) -> Iterator[Findings]:
    if not (program := BUNDLE / "cudnn_train").exists():
        yield {"skipped": "the bundle was built without cuDNN"}
        return
    batch, others = (4, ["channels=8", "layers=2"]) if plan.quick else (256, [])
    with tempfile.TemporaryDirectory() as folder:
        source = random.Random(0)
        images = bytes(source.getrandbits(8) for _ in range(batch * 28 * 28))
        Path(folder, "train-images-idx3-ubyte").write_bytes(b"\0\0\x08\x03" + bytes(12) + images)
        Path(folder, "train-labels-idx1-ubyte").write_bytes(
            b"\0\0\x08\x01" + bytes(4) + bytes(n % 10 for n in range(batch))
        )
        yield from _train(plan, [str(program), folder, mode, f"steps={STEPS}", f"batch={batch}", *others])


def darknet(plan: Plan) -> Iterator[Findings]:
    if not (program := BUNDLE / ("simulator" if plan.quick else "") / "darknet_train").exists():
        yield {"skipped": "the bundle was built before scripts/darknet"}
        return
    batch, channels, blocks = (4, 4, 2) if plan.quick else (128, 64, 8)
    yield from _train(plan, [str(each) for each in (program, STEPS, batch, channels, blocks, "leaky")])


def pytorch(plan: Plan) -> Iterator[Findings]:
    if plan.quick:
        yield {"skipped": "it needs a GPU"}
        return
    yield from _compare(*(_run(plan, [sys.executable, "-c", _PYTORCH], each) for each in (None, "lossless")))


def mapping(plan: Plan) -> Iterator[Findings]:
    """Microseconds to map a pooled handle, grant access to it and unmap it, by its size in MiB."""
    driver = ctypes.CDLL(str(BUNDLE / "simulator/libcuda.so.1") if plan.quick else "libcuda.so.1")

    def call(name: str, *arguments: object) -> None:
        if status := driver[name](
            *(ctypes.c_uint64(each) if isinstance(each, int) else each for each in arguments)
        ):
            raise RuntimeError(f"{name} failed with status {status}")

    context, address, handle = ctypes.c_void_p(), ctypes.c_uint64(), ctypes.c_uint64()
    pinned_on_device_0, read_write = (ctypes.c_int * 8)(1, 0, 1), (ctypes.c_int * 3)(1, 0, 3)
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxPushCurrent_v2", context)
    costs = {}
    for mebibytes in (2,) if plan.quick else (2, 8, 32, 128, 512):
        size, times = mebibytes << 20, []
        call("cuMemAddressReserve", ctypes.byref(address), size, 0, 0, 0)
        call("cuMemCreate", ctypes.byref(handle), size, pinned_on_device_0, 0)
        for _ in range(21):
            start = time.perf_counter()
            call("cuMemMap", address, size, 0, handle, 0)
            call("cuMemSetAccess", address, size, read_write, 1)
            call("cuMemUnmap", address, size)
            times.append(time.perf_counter() - start)
        call("cuMemRelease", handle)
        call("cuMemAddressFree", address, size)
        costs[mebibytes] = round(1e6 * statistics.median(times))
    yield {"microseconds_by_mib": costs}
