"""An exception that a signal's handler raises in libcomet's code for compiled graphs reaches the script."""

import signal
import sys

import pytest
import torch
from backends import interpreted
from harness import comet_runtime, relative_error, run
from models import mlp, rows, step_of


def time_out(*_):
    raise TimeoutError("the script's own")


def signal_on_entering(name):
    def trace(frame, *_):
        if frame.f_code.co_name == name and "_compiled" in frame.f_code.co_filename:
            sys.settrace(None)
            signal.raise_signal(signal.SIGALRM)

    signal.signal(signal.SIGALRM, time_out)
    sys.settrace(trace)


@pytest.mark.parametrize("function", ["describe", "_pack", "_carry", "_unpack"])
def test_a_timeout_reaches_the_script_and_the_next_step_is_compressed(function):
    def work(is_interrupted):
        model, x = mlp(2), rows()
        fast = torch.compile(model, backend=interpreted, fullgraph=True)
        if not is_interrupted:
            return step_of(model, model(x))
        signal_on_entering(function)
        with pytest.raises(Exception, match="the script's own"):  # Dynamo wraps what its backend raises.
            step_of(model, fast(x))
        model.zero_grad()
        before = comet_runtime.stats()["tensors_stored"]
        gradients = step_of(model, fast(x))
        assert comet_runtime.stats()["tensors_stored"] > before
        return gradients

    assert 0 < relative_error(run(work, "auto", True).value, run(work, None, False).value) < 0.1
