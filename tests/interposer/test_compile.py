"""torch.compile of a whole model, with Inductor."""

import contextlib
import ctypes

import pytest
import torch
import torch.nn.functional as F
from harness import as_bytes, comet_runtime, peak_growth, relative_error, run
from models import (
    WIDTH,
    cnn,
    energy,
    gradients,
    image_loss,
    images,
    mlp,
    noise,
    rows,
    token_loss,
    train,
    transformer,
)
from torch import nn


def compiled(model, **options):
    torch._dynamo.config.error_on_recompile = True
    return torch.compile(model, fullgraph=True, **options)


def test_the_peak_falls_by_half_with_one_graph_while_bounds_change():
    def work():
        model = compiled(mlp(20, nn.GELU))
        x = rows(8192)
        energy(model(x)).backward()
        return peak_growth(lambda: [energy(model(x)).backward() for _ in range(3)])

    def lean():
        ctypes.CDLL(None).mallopt(-3, 1 << 17)  # M_MMAP_THRESHOLD: freed tensors go back to the kernel.
        return work()

    plain, ours = run(lean), run(lean, {"host_pool_size": 0})
    assert len(ours.of("sample")) >= 2
    assert ours.value * 2 < plain.value


@pytest.mark.parametrize(("build", "loss"), [(cnn, image_loss), (transformer, token_loss)])
def test_the_noise_budget_holds(build, loss):
    def work():
        model = build()
        fast = compiled(model)
        train(fast, loss, 10)
        return noise(fast, loss, exact_model=model)

    outcome = run(work, "auto")
    assert 0.002 < outcome.value < 0.04
    assert outcome.of("sample")[-1]["measured_noise"] > 0.002
    assert outcome.ratio > 5


def test_changing_shapes_a_retained_graph_and_the_scripts_own_hooks():
    def work():
        if hasattr(torch._functorch.config, "donated_buffer"):
            torch._functorch.config.donated_buffer = False
        model = nn.Sequential(*mlp(3, nn.ReLU), nn.Linear(WIDTH, WIDTH))
        fast = compiled(model, dynamic=True)
        for count in (500, 700):
            loss = energy(fast(torch.randn(2, count, WIDTH)))
            loss.backward(retain_graph=True)
            loss.backward()
        stored = comet_runtime.stats()["tensors_stored"]
        torch._dynamo.config.error_on_recompile = False
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda each: each):
            loss = energy(fast(torch.randn(2, 600, WIDTH)))
        loss.backward()
        return gradients(model), stored

    plain, ours = run(work), run(work, "auto", may_warn=True)
    assert all("own saved-tensor hooks" in each for each in ours.warnings)
    assert ours.value[1] >= 6
    assert relative_error(ours.value[0], plain.value[0]) < 0.05


def test_lossless_gives_the_bits_of_plain_inductor():
    def work():
        model = mlp(2, nn.ReLU)
        fast = compiled(model)
        for _ in range(2):
            energy(fast(rows())).backward()
        return gradients(model)

    ours = run(work, "lossless")
    assert as_bytes(ours.value) == as_bytes(run(work).value)
    assert ours.stored > 0


def distances(a, b, _):
    squares = a.square().sum(1, keepdim=True) + b.square().sum(1) - 2 * (a @ b.t())
    return ((squares + 1e-6).sqrt() * (torch.eye(len(a)) - 1 / len(a))).sum()


def contrast_at_a_learnt_temperature(a, b, scale):
    similarities = F.normalize(a) @ F.normalize(b.roll(1, 0)).t()
    return F.cross_entropy(similarities * scale.exp(), torch.arange(len(a)))


@pytest.mark.parametrize("loss", [distances, contrast_at_a_learnt_temperature])
def test_what_backward_would_amplify_is_exact_from_the_first_step(loss):
    def work():
        layer, scale, x = nn.Linear(16, 16), nn.Parameter(torch.tensor(4.6)), torch.randn(512, 16)
        compiled(loss)(layer(x), layer(x + 0.1 * torch.randn_like(x)), scale).backward()
        return gradients(layer)

    assert relative_error(run(work, "auto").value, run(work).value) < 0.05


@pytest.mark.skipif(torch.__version__ < "2.5", reason="PyTorch does not say whether a graph is retained")
def test_backward_frees_what_was_stored_under_the_scripts_own_hooks():
    def work():
        fast, losses = compiled(mlp(2, nn.GELU)), []
        for hooks in contextlib.nullcontext(), torch.autograd.graph.save_on_cpu():
            with hooks:
                losses.append(energy(fast(rows())))
            during = comet_runtime._native.bookkeeping()[0]
            losses[-1].backward()
        return during, comet_runtime._native.bookkeeping()[0]

    during, after = run(work, "auto", may_warn=True).value
    assert during > after == 0


def test_what_inductor_lays_out_channels_last_comes_back_with_no_copy():
    def work():
        model = nn.Sequential(nn.Conv2d(3, 16, 3), nn.Tanh(), nn.Conv2d(16, 16, 3))
        fast, x = compiled(model), images(8)[0]
        fast(x).sum().backward()
        loss = fast(x).sum()
        with torch.profiler.profile() as profile:
            loss.backward()
        unpacks = [event for event in profile.events() if event.name == "libcomet::unpack"]
        return gradients(model), [child.name for event in unpacks for child in event.cpu_children]

    ours = run(work, "auto")
    assert ours.value[1] and "aten::copy_" not in ours.value[1]
    assert relative_error(ours.value[0], run(work).value[0]) < 0.05
