"""However a script runs backward, `auto` measures its noise, or else is cautious and says so."""

from __future__ import annotations

import contextlib
import functools
import subprocess
import sys
from typing import Any, Callable

import pytest
import torch
import torch.nn.functional as F
from harness import BUILD, comet_runtime, preloaded, run
from models import gradients
from torch import Tensor, nn
from torch.autograd.graph import get_gradient_edge
from torch.utils import checkpoint as checkpoints

BUDGET = 0.02
IS_OLD = torch.__version__ < "2.5"
LACKS_PARTS = "PyTorch lacks selective checkpoints, and what a split pass needs"
Step = Callable[[nn.Sequential, Tensor, Tensor], None]


def block() -> nn.Sequential:
    """Its hidden values are not centred, so the bounds that hold before any sample are too loose for it."""
    return nn.Sequential(nn.Linear(64, 128), nn.Sigmoid(), nn.Linear(128, 64), nn.BatchNorm1d(64))


def noise_of(step: Step, steps: int = 10) -> float:
    model = nn.Sequential(nn.Linear(16, 64), *(block() for _ in range(4)), nn.Linear(64, 8))
    teacher, optimizer = torch.randn(16, 8), torch.optim.AdamW(model.parameters())

    def gradient(seed: int) -> Tensor:
        x = torch.randn(512, 16, generator=torch.Generator().manual_seed(seed))
        optimizer.zero_grad()
        step(model, x, (x @ teacher).argmax(1))
        return torch.cat([each.flatten() for each in gradients(model)])

    for seed in range(100, 100 + steps):
        gradient(seed)
        optimizer.step()
    seen = torch.stack([gradient(seed) for seed in range(6)])
    with comet_runtime.paused():
        exact = torch.stack([gradient(seed) for seed in range(6)])
    return float((seen - exact).square().mean(0).sum() / exact.var(0).sum())


def by_engine(model: nn.Sequential, x: Tensor, y: Tensor, engine: Any = None) -> None:
    loss = F.cross_entropy(model(x), y)
    (engine or torch.autograd.Variable._execution_engine).run_backward(
        tensors=(loss,),
        grad_tensors=(torch.ones_like(loss),),
        keep_graph=False,
        create_graph=False,
        allow_unreachable=True,
        accumulate_grad=True,
    )


def split(model: nn.Sequential, x: Tensor, y: Tensor) -> None:
    received, postponed = x.requires_grad_(), []
    for layer in (each for each in model.modules() if not list(each.children())):
        x = layer(x)
        if weights := list(layer.parameters()):
            postponed.append((get_gradient_edge(x), weights))
    wanted = [received, *(edge for edge, _ in postponed)]
    _, *slopes = torch.autograd.grad(F.cross_entropy(x, y), wanted, retain_graph=True)
    for (edge, weights), slope in zip(postponed, slopes):
        torch.autograd.backward([edge], [slope], inputs=weights)


def pipeline(model: nn.Sequential, x: Tensor, y: Tensor, zero_bubble: bool = False) -> None:
    passes = pytest.importorskip("torch.distributed.pipelining._backward")
    stages = []
    for stage in (model[:2], model[2:3], model[3:4], model[4:]):
        received = x.detach().requires_grad_(bool(stages))
        x = stage(received)
        stages.append([stage, received, x])
    stages[-1][2] = F.cross_entropy(x, y)
    slopes, postponed = None, []
    for stage, received, output in reversed(stages):
        if zero_bubble and received.requires_grad:
            slopes, groups = passes.stage_backward_input([output], slopes, [received], stage.parameters())
            postponed.append((stage.parameters(), groups))
        else:
            slopes = passes.stage_backward([output], slopes or [None], [received])
    for weights, groups in postponed:
        passes.stage_backward_weight(weights, groups)


class Tiled(torch.autograd.Function):
    """If it is given the weights, it returns their gradients. Otherwise it accumulates them itself."""

    @staticmethod
    def forward(ctx: Any, layers: nn.Module, x: Tensor, *weights: Tensor) -> Tensor:
        ctx.layers, ctx.weights = layers, weights
        ctx.save_for_backward(x)
        return layers(x)

    @staticmethod
    def backward(ctx: Any, slope: Tensor) -> tuple[Tensor | None, ...]:
        parts = []
        for values, part in zip(ctx.saved_tensors[0].chunk(2), slope.chunk(2)):
            tile = values.detach().requires_grad_()
            with torch.enable_grad():
                output = ctx.layers(tile)
            if ctx.weights:
                parts.append(torch.autograd.grad(output, [tile, *ctx.weights], part))
            else:
                output.backward(part)
                parts.append([tile.grad])
        tiles, *weights = zip(*parts)
        return None, torch.cat(tiles), *map(sum, weights)


def tiled(model: nn.Sequential, x: Tensor, y: Tensor, returns_weights: bool = False) -> None:
    x = model[0](x)
    for each in model[1:-1]:
        x = each[3](Tiled.apply(each[:3], x, *(each[:3].parameters() if returns_weights else ())))
    F.cross_entropy(model[-1](x), y).backward()


def reentrant(model: nn.Sequential, x: Tensor, y: Tensor) -> None:
    x = model[0](x)
    for each in model[1:]:
        x = checkpoints.checkpoint(each, x, use_reentrant=True)
    F.cross_entropy(x, y).backward()


def selective(model: nn.Sequential, x: Tensor, y: Tensor) -> None:
    def contexts() -> Any:
        return checkpoints.create_selective_checkpoint_contexts([torch.ops.aten.addmm.default])

    x = checkpoints.checkpoint(model[2], model[:2](x), use_reentrant=False, context_fn=contexts)
    F.cross_entropy(model[3:](x), y).backward()


def after_looks_at_the_last_layer(model: nn.Sequential, x: Tensor, y: Tensor) -> None:
    loss = F.cross_entropy(model(x), y)
    for _ in range(4):
        torch.autograd.grad(loss, model[-1].weight, retain_graph=True)
    loss.backward()


def in_two_groups_of_weights(model: nn.Sequential, x: Tensor, y: Tensor) -> None:
    loss, weights = F.cross_entropy(model(x), y), list(model.parameters())
    loss.backward(inputs=weights[:2], retain_graph=True)
    loss.backward(inputs=weights[2:])


def through_complex_numbers(model: nn.Sequential, x: Tensor, y: Tensor) -> None:
    x = torch.fft.irfft(torch.fft.rfft(model[:3](x).double())).float()
    F.cross_entropy(model[3:](x), y).backward()


STEPS = {
    "engine": by_engine,
    "split": split,
    "pipeline": pipeline,
    "zero_bubble": functools.partial(pipeline, zero_bubble=True),
    "tiled": tiled,
    "tiled_returning_weights": functools.partial(tiled, returns_weights=True),
    "reentrant": reentrant,
    "selective": selective,
    "after_looks": after_looks_at_the_last_layer,
    "two_groups": in_two_groups_of_weights,
    "complex": through_complex_numbers,
}


@pytest.mark.parametrize("name", STEPS)
def test_the_budget_is_kept_and_used(name: str) -> None:
    if IS_OLD and name in ("split", "zero_bubble", "selective", "two_groups"):
        pytest.skip(LACKS_PARTS)
    outcome = run(noise_of, "auto", STEPS[name])
    assert BUDGET / 10 < outcome.value < 2 * BUDGET
    assert outcome.of("sample")[-1]["measured_noise"] > BUDGET / 20


def hooks_on_top() -> bool:
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


@pytest.mark.skipif(torch.__version__ < "2.8", reason="PyTorch does not show its stack of hooks")
@pytest.mark.parametrize("saves_from", [None, 20])
def test_the_hooks_sit_out_passes_that_save_nothing(saves_from: int | None) -> None:
    def work() -> list[bool]:
        layer, had_hooks = nn.Linear(8, 8), []

        def look(_: Tensor) -> None:
            had_hooks.append(hooks_on_top())
            with torch.set_grad_enabled(saves_from is not None and len(had_hooks) > saves_from):
                layer(torch.ones(8)).tanh()
            if len(had_hooks) == 19:
                raise KeyboardInterrupt

        for _ in range(40):
            hidden = layer(torch.ones(8)).tanh()
            hidden.register_hook(look)
            with contextlib.suppress(KeyboardInterrupt):
                hidden.sum().backward()
            assert hooks_on_top()
        return had_hooks

    later = saves_from is not None
    assert run(work, "auto").value == [True] * 17 + [False] * 16 + [True] + [later] * 6


@pytest.mark.skipif(IS_OLD, reason=LACKS_PARTS)
def test_weight_passes_are_no_steps_of_their_own() -> None:
    assert len(run(noise_of, "auto", split, 2).of("step")) == 2 + 6


def test_a_pass_that_is_out_of_sight_gets_cautious_bounds() -> None:
    step = functools.partial(by_engine, engine=torch._C._ImperativeEngine())
    outcome = run(noise_of, "auto", step, may_warn=True)
    assert 0 < outcome.value < BUDGET
    assert "not measured" in outcome.warnings[0]


@pytest.mark.filterwarnings("ignore:Using backward")
def test_passes_that_cannot_be_sampled_get_cautious_bounds() -> None:
    def recorded(model: nn.Sequential, x: Tensor, y: Tensor) -> None:
        F.cross_entropy(model(x), y).backward(create_graph=True)

    outcome = run(noise_of, "auto", recorded)
    assert 0 < outcome.value < BUDGET / 10
    assert not outcome.of("sample")


def test_the_report_says_when_noise_was_not_measured() -> None:
    script = """if True:
        import torch
        layers = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Linear(64, 64))
        for _ in range(4):
            torch.autograd.grad(layers(torch.randn(512, 64)).sum(), layers[1].weight, create_graph=True)"""
    preloaded(sys.executable, "-c", script)
    report = subprocess.run([BUILD / "cometctl", "report"], capture_output=True, text=True, check=True).stdout
    assert ["Noise", "not", "measured"] in [line.split() for line in report.splitlines()]


def test_a_sample_of_tensors_that_are_still_exact_reports_no_noise() -> None:
    def work() -> None:
        nn.Linear(64, 64)(torch.randn(512, 64)).sin().sum().backward()

    (sample,) = run(work, {"rules": [{"match": {"op": "Addmm"}, "use": "exact"}]}).of("sample")
    assert "measured_noise" not in sample


class Marked(Tensor):
    pass


def test_an_error_that_cannot_be_followed_is_not_taken_for_none() -> None:
    class Hide(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x.clone())
        backward = staticmethod(lambda _, slope: slope.as_subclass(Marked))

    def work(is_hidden: bool) -> None:
        layer = nn.Linear(64, 64)
        for _ in range(4):
            x = layer(torch.randn(512, 64))
            F.elu(Hide.apply(x) if is_hidden else x.clone()).sum().backward()

    followed, hidden = (
        next(place for place in run(work, "auto", each).places if place["op"] == "Elu")
        for each in (False, True)
    )
    assert followed["encoding"] == "bounded"
    assert hidden["encoding"] == "none"
    assert "noise_share" not in hidden


def test_wrong_arguments_get_the_engines_own_error() -> None:
    def work() -> None:
        torch.autograd.Variable._execution_engine.run_backward((1,), (None,), False, False, (), True, True)

    plain, ours = (run(work, policy, may_raise=True) for policy in (None, "auto"))
    assert ours.error == plain.error is not None
