"""What is rewritten in a graph, and what is said of the rest. Only one model has Inductor generate code."""

import contextlib
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from backends import interpreted
from harness import comet_runtime, relative_error, run
from models import WIDTH, mlp, rows, step_of
from torch import nn


def step(build, backend):
    model = build()
    fast = torch.compile(model, backend=backend, fullgraph=True) if backend else model
    return step_of(model, fast(rows()))


def test_inductor_compresses_inside_a_graph_and_samples_it():
    ours = run(step, "auto", mlp, "inductor")
    assert relative_error(ours.value, run(step, None, mlp, None).value) < 0.1
    assert ours.ratio > 1.5
    assert ours.of("sample")[0]["measured_noise"] > 0


@pytest.mark.parametrize("cause", ["budget", "pause", "fault"])
def test_what_is_not_stored_outlives_inductors_reuse_of_its_buffer(cause):
    def work():
        model = mlp()
        fast = torch.compile(model, fullgraph=True)
        if cause == "fault":
            sys.modules["comet_runtime._hooks"].cuda.is_pinned = None
        with comet_runtime.paused() if cause == "pause" else contextlib.nullcontext():
            output = fast(rows())
        return step_of(model, output)

    policy = {"memory_budget": "100%"} if cause == "budget" else "auto"
    ours = run(work, policy, may_warn=cause == "fault")
    assert ours.stored == 0
    assert relative_error(ours.value, run(step, None, mlp, None).value) < 1e-5


def test_a_tensor_is_stored_with_no_copy():
    def work():
        fast = torch.compile(mlp(), backend=interpreted, fullgraph=True)
        fast(rows())
        with torch.profiler.profile() as profile:
            fast(rows())
        return [event.name for event in profile.events()]

    ours = run(work, "auto")
    assert ours.stored == 2 * ours.value.count("libcomet::pack") > 0
    assert ours.value.count("aten::copy_") == ours.value.count("aten::addmm")  # Which copies its bias.


def test_graphs_that_cannot_be_rewritten_cost_one_warning_with_advice():
    def work(backend):
        if backend:
            from torch._inductor import config

            config.triton.cudagraphs = True
        return [*step(lambda: mlp(2), backend), *step(lambda: mlp(3), backend)]

    ours = run(work, "auto", interpreted, may_warn=True)
    (warning,) = ours.warnings
    assert "block by block" in warning
    assert relative_error(ours.value, run(work, None, None).value) < 1e-5


def test_the_tanh_of_a_gelu_that_is_written_out_is_exact_and_a_plain_one_is_not():
    class Gate(nn.Module):
        def forward(self, x):
            return torch.tanh(0.8 * (x + 0.045 * x**3))

    def build():
        # The product that follows each tanh keeps the partitioner from computing it again.
        return nn.Sequential(*mlp(1, Gate), *mlp(1), nn.Linear(WIDTH, WIDTH))

    places = run(step, "auto", build, interpreted).places
    assert {place["module"] for place in places if place["encoding"] == "bounded"} & {"1", "3"} == {"3"}


@pytest.mark.parametrize("dynamic", [False, True])
def test_views_that_fill_one_tensor_are_stored_as_that_tensor(dynamic):
    def work():
        model = nn.Sequential(nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(WIDTH, WIDTH))

        def forward(x):
            left, right = model[0](x).unflatten(0, (4, -1)).chunk(2, -1)
            return model[1](left.transpose(1, 2) @ right)

        return step_of(model, torch.compile(forward, backend=interpreted, dynamic=dynamic)(rows()))

    ours = run(work, "auto")
    assert relative_error(ours.value, run(work).value) < 0.1
    assert ours.stored == 2  # That tensor, and the product.


def test_a_tensor_that_only_gave_masks_is_no_longer_saved():
    def work():
        model = nn.Sequential(*mlp(1, nn.Hardtanh), nn.Linear(WIDTH, 1))
        output = torch.compile(model, backend=interpreted)(rows())
        return step_of(model, output)

    ours = run(work, "auto")
    assert relative_error(ours.value, run(work).value) < 0.1
    # The input, the activation's result and two masks.
    assert ours.of("step")[-1]["saved_bytes"] < 2.6 * rows().nbytes


def test_autocasts_copies_of_the_weights_are_exact():
    def work():
        model, x = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)), rows(requires_grad=True)
        with torch.autocast("cpu"):
            output = torch.compile(model, backend=interpreted)(x)
        output.sum().backward()
        return [x.grad]

    ours = run(work, "auto")
    assert ours.stored > 0
    assert relative_error(ours.value, run(work).value) == 0


def test_any_thread_sees_the_cuda_graphs_of_every_other():
    def work():
        from torch._inductor import cudagraph_trees as trees

        from comet_runtime._hooks.cuda import has_compiled_graphs

        def on_a_new_thread(function, *arguments):
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(function, *arguments).result()

        def with_graphs():
            return [index for index in range(3) if on_a_new_thread(has_compiled_graphs, index)]

        # A real manager needs a GPU.
        early = trees.get_container(0)
        early.tree_manager = object()
        seen = [with_graphs()]
        late = on_a_new_thread(trees.TreeManagerContainer, 2)
        seen.append(with_graphs())
        early.tree_manager, late.tree_manager = None, object()
        return [*seen, with_graphs()]

    assert run(work, "auto").value == [[0], [0], [2]]
