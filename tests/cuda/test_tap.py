"""The PyTorch tap's CUDA path, simulated: see simulated_torch.py."""

import sys
import threading
from pathlib import Path

import pytest
import simulated_torch as fake
import torch
from torch import nn

sys.path.insert(0, str(Path(__file__).parents[1] / "interposer"))

import late_changes
from harness import BUILD, as_bytes, comet_runtime, relative_error, run

SMALL = {"min_tensor_size": 4096}
LOSSLESS = {"method": "lossless", **SMALL}


def on_cuda(function, *arguments):
    fake.install(BUILD)
    return function(*arguments)


def train(steps=2, autocast=False, on_thread=False):
    model = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 16, 3, padding=1), nn.ReLU(), nn.Dropout(), nn.Flatten(), nn.Linear(1024, 10)),
    )
    for _ in range(steps):
        model.zero_grad()
        with torch.autocast("cpu", enabled=autocast):
            loss = model(torch.randn(8, 3, 16, 16)).float().square().mean()
        if on_thread:
            # As the engine does for a GPU.
            thread = threading.Thread(target=loss.backward)
            thread.start()
            thread.join()
        else:
            loss.backward()
    return [parameter.grad for parameter in model.parameters()], fake.log


def streams_of(work, log):
    launches = [entry[1:] for entry in log if entry[0] == work]
    assert all(launched_on == allocated_for for launched_on, allocated_for in launches)
    return [stream for stream, _ in launches]


@pytest.mark.parametrize(("autocast", "on_thread"), [(False, False), (True, True)])
def test_lossless_gradients_are_plain_ones(autocast, on_thread):
    outcome = run(on_cuda, LOSSLESS, train, 2, autocast, on_thread)
    gradients, log = outcome.value
    assert as_bytes(gradients) == as_bytes(run(train, None, 2, autocast).value[0])
    assert outcome.stored >= 6 and outcome.ratio > 1.5
    assert len(streams_of("encode", log)) >= outcome.stored and set(streams_of("decode", log)) == {0}
    assert outcome.of("step")[-1]["device_peak_bytes"] == 12345


@pytest.mark.parametrize("format", ["entropy", "fixed_rate"])
def test_a_fixed_bound_gives_the_hosts_very_gradients(format):
    policy = {"method": "fixed", "format": format, **SMALL}
    outcome = run(on_cuda, policy, train)
    assert as_bytes(outcome.value[0]) == as_bytes(run(train, policy).value[0])
    assert outcome.ratio > 4


@pytest.mark.parametrize(
    "choice", [{"format": "entropy"}, {"format": "fixed_rate"}, {"method": "comet"}, {"method": "acgc"}]
)
def test_methods_sample_as_on_the_host(choice):
    policy = {**choice, **SMALL}
    outcome, on_host = run(on_cuda, policy, train, 7), run(train, policy, 7)
    steps, noise = (
        [[event.get(key, 0) for event in each.of("sample")] for each in (outcome, on_host)]
        for key in ("step", "measured_noise")
    )
    assert steps[0] == steps[1] != []
    assert noise[0] == pytest.approx(noise[1], rel=0.05)
    assert relative_error(outcome.value[0], on_host.value[0]) < 0.05


def test_a_gradient_that_is_not_finite_is_noticed_a_step_later():
    def script():
        layers = nn.Sequential(nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 64))
        for step in range(1, 21):
            (layers(torch.randn(64, 64)).std() * (torch.inf if step == 14 else 1)).backward()

    outcome = run(on_cuda, SMALL, script)
    (alarm,) = (event for event in outcome.of("sample") if "halved" in event.get("action", ""))
    assert alarm["step"] == 14
    assert outcome.events.index(alarm) > outcome.events.index(outcome.of("step")[14])


def test_one_change_of_scale_brings_one_sample_forward():
    def script():
        layers = nn.Sequential(nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 64), nn.GELU())
        for step in range(1, 45):
            layers(torch.randn(64, 64) * (10 if step >= 13 else 1)).std().backward()

    causes = [event["cause"] for event in run(on_cuda, SMALL, script).of("sample")]
    assert causes.count("drift") == 1


@pytest.mark.parametrize("format", ["entropy", "fixed_rate"])
@pytest.mark.parametrize("kind", late_changes.KINDS)
def test_a_late_change_is_mended_from_the_next_step_on(kind, format):
    outcome = run(on_cuda, {**late_changes.POLICY, "format": format}, late_changes.errors_of, kind)
    assert max(outcome.value[late_changes.CHANGE :]) < 0.3
    assert late_changes.out_of_range_steps(outcome)[0] == late_changes.CHANGE + 1


def test_a_probe_gives_a_convolution_no_shape_of_its_own():
    def script():
        with torch.profiler.profile(
            activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True
        ) as seen:
            train(1)
        calls = [event for event in seen.events() if event.name == "aten::convolution_backward"]
        return [event.input_shapes[0][0] for event in calls]

    batches = run(on_cuda, SMALL, script).value
    assert len(batches) > 2 and set(batches) == {8}


def chain(x, links=3):
    for _ in range(links):
        x = (x - 0.5).relu() * torch.tensor(2.0, requires_grad=True)
    return x


def test_work_goes_to_the_stream_that_saved_the_tensor():
    def script():
        side = fake.Stream("side")
        x = torch.randn(8192, requires_grad=True)
        with fake.stream(side):
            y = chain(x)
        z = chain(y + 1)
        forward = len(fake.log)
        z.sum().backward()
        return fake.log, forward, side.cuda_stream

    outcome = run(on_cuda, {"method": "auto", **SMALL}, script)
    log, forward, side = outcome.value
    assert set(streams_of("encode", log)) == {0, side}
    assert streams_of("decode", log[forward:]) == [0] * 3 + [side] * 3
    # Each stream may still read what the other releases; and here backward reads on the default one.
    assert ("record", "side") in log
    assert log.count(("wait", "default", "side")) >= 3
    assert not outcome.of("sample")


def test_a_tensor_that_two_streams_saved_stays():
    def script():
        y = torch.randn(8192, requires_grad=True).relu()
        with fake.stream(fake.Stream("side")):
            y = y.sin()
        y.sum().backward()

    outcome = run(on_cuda, LOSSLESS, script)
    assert outcome.stored == 0
    assert outcome.of("step")[-1]["uncompressed"]["unsupported"] == 4 * 8192


@pytest.mark.parametrize("compiled", [False, True])
def test_what_a_graph_may_use_stays_even_after_the_capture(compiled):
    def script():
        if compiled:
            from torch._inductor import cudagraph_trees

            cudagraph_trees.get_container(0).tree_manager = object()
        fake.capturing = not compiled
        y = chain(torch.randn(8192, requires_grad=True))
        fake.capturing = False
        y.sum().backward()

    outcome = run(on_cuda, LOSSLESS, script, may_warn=True)
    assert outcome.stored == 0
    assert len(outcome.warnings) == 1 and "CUDA graphs" in outcome.warnings[0]


def test_capturing_only_the_backward_pass_is_an_error_that_names_the_fix():
    def script():
        loss = chain(torch.randn(8192, requires_grad=True)).sum()
        loss.backward(retain_graph=True)
        fake.capturing = True
        loss.backward()

    outcome = run(on_cuda, LOSSLESS, script, may_raise=True)
    assert outcome.error == "RuntimeError" and "comet_runtime.paused()" in outcome.said


def test_what_a_captured_backward_pass_has_read_stays():
    def script():
        y = torch.randn(8192, requires_grad=True).relu()
        loss = y.sum()
        fake.capturing = True
        loss.backward(retain_graph=True)
        fake.capturing = False
        del y
        loss.backward()

    assert run(on_cuda, LOSSLESS, script).stored == 0


@pytest.mark.parametrize("is_pinned", [False, True])
def test_pinned_memory_stays_as_a_copy_may_still_be_filling_it(is_pinned):
    def script():
        y = torch.randn(8192, requires_grad=True).relu()
        if is_pinned:
            fake.pinned.add(y.data_ptr())
        loss = y.sum()
        del y
        loss.backward()

    assert run(on_cuda, LOSSLESS, script).stored == (not is_pinned)


def test_a_write_to_a_tensor_whose_store_is_in_flight_is_kept():
    def script():
        x = (torch.randn(8192) - 2).relu().requires_grad_()
        y = (x + 0).asin()
        before = len(streams_of("encode", fake.log))
        y.sum().exp()  # A later save starts the store.
        assert len(streams_of("encode", fake.log)) > before and comet_runtime.stats()["tensors_stored"] == 0
        fake.synchronize()
        y.grad_fn._saved_self.data.zero_()
        y.backward(torch.ones_like(y))
        return x.grad

    assert set(run(on_cuda, LOSSLESS, script).value.tolist()) == {1}


def test_a_pluggable_allocator_is_left_alone_with_one_warning():
    def script():
        fake.allocator = "pluggable"
        return train()

    outcome = run(on_cuda, LOSSLESS, script, may_warn=True)
    assert outcome.stored == 0 and len(outcome.warnings) == 1 and "pluggable" in outcome.warnings[0]


@pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="there is a real driver")
def test_without_a_driver_training_goes_on_with_one_warning():
    def script():
        fake.install(BUILD, with_driver=False)
        return train()

    outcome = run(script, "auto", may_warn=True)
    assert as_bytes(outcome.value[0]) == as_bytes(run(train).value[0])
    assert len(outcome.warnings) == 1 and "CUDA device 0 stay uncompressed" in outcome.warnings[0]
