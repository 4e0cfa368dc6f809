"""An exception from a signal's handler reaches the script wherever it lands, and switches nothing off."""

import ctypes
import functools
import os
import random
import signal
import sys
import threading

import pytest
import torch
from harness import STORE_EVERYTHING, as_bytes, comet_runtime, run
from models import energy, mlp, rows, step_of


class StepTimeout(Exception):
    pass


def raise_error(kind, number, frame):
    raise kind


def forget_arguments_and_raise(number, frame):
    del number, frame
    raise RuntimeError


def alarm(handler):
    signal.signal(signal.SIGALRM, handler)
    signal.raise_signal(signal.SIGALRM)


def throw_from_outside():
    """As libraries for timeouts do from another thread. The exception is raised with no frame of its own."""
    ctypes.pythonapi.PyThreadState_SetAsyncExc(
        ctypes.c_ulong(threading.get_ident()), ctypes.py_object(StepTimeout)
    )
    for _ in range(1000):
        pass


INTERRUPTS = {
    "ctrl_c": (KeyboardInterrupt, lambda: alarm(signal.default_int_handler)),
    "own_class": (StepTimeout, lambda: alarm(functools.partial(raise_error, StepTimeout))),
    "built_in_class": (TimeoutError, lambda: alarm(lambda *arguments: raise_error(TimeoutError, *arguments))),
    "deleted_arguments": (RuntimeError, lambda: alarm(forget_arguments_and_raise)),
    "another_thread": (StepTimeout, throw_from_outside),
}


def interrupted_at_call(index, interrupt, work):
    """Interrupts `work` as the library's Python function number `index` starts. False if there are fewer."""
    ours, calls = os.path.dirname(comet_runtime.__file__), 0

    def on_call(frame, _event, _argument):
        nonlocal calls
        calls += frame.f_code.co_filename.startswith(ours)
        if calls == index:
            interrupt()

    sys.settrace(on_call)
    try:
        work()
    finally:
        sys.settrace(None)
    return calls >= index


@pytest.mark.parametrize("name", INTERRUPTS)
@pytest.mark.parametrize("policy", [STORE_EVERYTHING, "auto"], ids=["lossless", "sampled"])
def test_it_reaches_the_script_from_inside_the_library(name, policy):
    kind, interrupt = INTERRUPTS[name]

    def work():
        def first_step():  # At a new place, so that its values are checked and its backward pass is sampled.
            model = type(f"Model{index}", (torch.nn.Sequential,), {})(*mlp(2, torch.nn.GELU))
            step_of(model, model(rows(256)))

        reached, index = 0, 1
        while True:
            try:
                assert not interrupted_at_call(index, interrupt, first_step), f"lost in call {index}"
                break
            except kind:
                reached += 1
            index += 1 + index // 16
        before = comet_runtime.stats()
        first_step()
        return reached, before["steps"], comet_runtime.stats()["tensors_stored"] - before["tensors_stored"]

    outcome = run(work, policy)
    reached, steps, stored_afterwards = outcome.value
    assert reached > 5 and stored_afterwards > 0
    assert policy != "auto" or outcome.of("sample")[-1]["step"] > steps


def test_alarms_at_random_moments_all_arrive_and_leave_exact_gradients():
    def work():
        model, x, draw, lost = mlp(12), rows(160), random.Random(0), 0
        signal.signal(signal.SIGALRM, functools.partial(raise_error, StepTimeout))
        for _ in range(60):
            try:
                signal.setitimer(signal.ITIMER_REAL, draw.uniform(0.0005, 0.01))
                while signal.getitimer(signal.ITIMER_REAL)[0]:
                    energy(model(x)).backward()
                energy(model(x)).backward()
                lost += 1
            except StepTimeout:
                pass
        model.zero_grad()
        return lost, as_bytes(step_of(model, model(x)))

    ours = run(work, STORE_EVERYTHING)
    assert ours.value == (0, run(work).value[1])
    assert ours.of("step")[-1]["saved_bytes"] > 0
