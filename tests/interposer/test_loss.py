"""The lean loss gives what PyTorch's cross-entropy gives, in less memory."""

from __future__ import annotations

import contextlib
from typing import Any, Callable

import pytest
import torch
import torch.nn.functional as F
from harness import as_bytes, comet_runtime, peak_growth, relative_error, run
from models import noise, train
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

ROWS, CLASSES = 250, 17_001  # Neither fills a block or a vector.
Case = Callable[[Tensor, Tensor], "list[Tensor]"]


def is_lean(loss: Tensor) -> bool:
    node: Any = loss.grad_fn
    while node is not None and "TargetLogProbabilities" not in node.name():
        node = node.next_functions[0][0] if node.next_functions else None
    return node is not None


def with_options(prepare: Callable[[Tensor], Tensor] = torch.clone, **options: Any) -> Case:
    def case(leaf: Tensor, target: Tensor) -> list[Tensor]:
        loss = nn.CrossEntropyLoss(**options)(prepare(leaf), target)
        return [loss, *torch.autograd.grad(loss, leaf, torch.rand_like(loss))]

    return case


def under_autocast(leaf: Tensor, target: Tensor) -> list[Tensor]:
    with torch.autocast("cpu"):
        return with_options(Tensor.bfloat16)(leaf, target)


def twice(leaf: Tensor, target: Tensor) -> list[Tensor]:
    loss = F.cross_entropy(leaf * 1, target)
    return [loss, *torch.autograd.grad(loss, leaf, retain_graph=True), *torch.autograd.grad(2 * loss, leaf)]


def differentiated_again(leaf: Tensor, target: Tensor) -> list[Tensor]:
    loss = F.cross_entropy(leaf * 1, target)
    (slope,) = torch.autograd.grad(loss, leaf, create_graph=True)
    return [loss, slope, *torch.autograd.grad(loss + 100 * slope.square().sum(), leaf)]


def batched(leaf: Tensor, target: Tensor) -> list[Tensor]:
    loss = F.cross_entropy(leaf * 1, target)
    return [loss, *torch.autograd.grad(loss, leaf, torch.tensor([1.0, -2.0]), is_grads_batched=True)]


def logits_changed_and_hooked(leaf: Tensor, target: Tensor) -> list[Tensor]:
    logits, seen = leaf * 1, []
    logits.register_hook(lambda slope: seen.append(slope.clone()))
    loss = F.cross_entropy(logits, target)
    logits.detach()[::2].zero_()
    loss.backward()
    return [loss, logits, *seen]


def logits_held(leaf: Tensor, target: Tensor) -> list[Tensor]:
    logits = leaf * 1
    loss = F.cross_entropy(logits, target)
    return [loss, *torch.autograd.grad(loss, leaf), logits]


def logits_changed_through_numpy(leaf: Tensor, target: Tensor) -> list[Tensor]:
    logits = leaf * 1
    array = logits.detach().numpy()
    loss = F.cross_entropy(logits, target)
    array[:] = 0
    return [loss, *torch.autograd.grad(loss, leaf)]


def masked(leaf: Tensor) -> Tensor:
    return leaf.masked_fill(torch.arange(CLASSES) >= CLASSES - 9, -torch.inf)


LEAN: dict[str, Case] = {
    "mean": with_options(),
    "sum": with_options(reduction="sum"),
    "none": with_options(reduction="none"),
    "weights": with_options(weight=torch.linspace(0.1, 3, CLASSES)),
    "bfloat16": with_options(Tensor.bfloat16),
    "masked": with_options(masked),
    "ignored_class": lambda leaf, target: with_options(ignore_index=5)(leaf, target.clamp(min=5)),
    "autocast": under_autocast,
    "twice": twice,
    "differentiated_again": differentiated_again,
    "batched": batched,
    "logits_changed_and_hooked": logits_changed_and_hooked,
    "logits_held": logits_held,
    "logits_changed_through_numpy": logits_changed_through_numpy,
}


def inputs() -> tuple[Tensor, Tensor]:
    torch.manual_seed(0)
    target = torch.randint(CLASSES - 9, (ROWS,)).masked_fill(torch.rand(ROWS) < 0.2, -100)
    return torch.randn(ROWS, CLASSES).mul_(3).requires_grad_(), target


def compare_with_a_pause(case: Case) -> tuple[bool, bool, bool, float]:
    with comet_runtime.paused():
        plain = case(*inputs())
    ours = case(*inputs())
    assert not is_lean(plain[0])
    same = [a.dtype == b.dtype and as_bytes([a]) == as_bytes([b]) for a, b in zip(ours, plain)]
    return is_lean(ours[0]), same[0], all(same), max(relative_error([a], [b]) for a, b in zip(ours, plain))


@pytest.mark.parametrize("policy", ["lossless", "auto", {"format": "fixed_rate"}], ids=str)
def test_the_loss_keeps_its_bits_and_the_gradient_what_the_policy_promises(policy: Any) -> None:
    cases = LEAN if isinstance(policy, str) else {name: LEAN[name] for name in ("mean", "bfloat16")}
    found = run(lambda: {name: compare_with_a_pause(case) for name, case in cases.items()}, policy).value
    for name, (lean, same_loss, all_same, error) in found.items():
        assert lean and same_loss, name
        assert all_same if policy == "lossless" else 0 < error < 0.1, name


def test_errors_are_pytorchs() -> None:
    def messages() -> list[str]:
        (leaf, target), found = inputs(), []

        def note(work: Callable[[], object]) -> None:
            with pytest.raises((RuntimeError, IndexError, ValueError)) as caught:
                work()
            found.append(f"{caught.type} {str(caught.value)[:90]}")

        note(lambda: F.cross_entropy(leaf * 1, target.masked_fill(target < 0, CLASSES)))
        note(lambda: F.cross_entropy(leaf * 1, target[1:]))
        note(lambda: F.cross_entropy(leaf * 1, target.int()))
        loss = F.cross_entropy(leaf * 1, target)
        loss.backward()
        note(loss.backward)
        loss = F.cross_entropy(leaf * 1, target)
        target.add_(0)
        note(loss.backward)
        return found

    assert run(messages, "auto").value == run(messages).value


class Marked(Tensor):
    pass


def test_it_steps_aside_where_it_cannot_be_sure() -> None:
    def work() -> None:
        leaf, target = inputs()
        with comet_runtime.paused():
            expected = with_options()(leaf, target)[0]
        assert not is_lean(F.cross_entropy(leaf * 1, target, label_smoothing=0.1))
        assert not is_lean(F.cross_entropy(leaf * 1, leaf.detach().softmax(1)))
        assert type(F.cross_entropy(leaf.as_subclass(Marked), target)) is Marked
        assert not is_lean(checkpoint(F.cross_entropy, leaf * 1, target, use_reentrant=False))
        assert torch.func.grad_and_value(F.cross_entropy)(leaf.detach(), target)[1] == expected
        with forward_ad.dual_level():
            loss = F.cross_entropy(forward_ad.make_dual(leaf * 1, leaf.detach()), target)
            assert forward_ad.unpack_dual(loss).tangent is not None

        def loss_of(logits: Tensor, target: Tensor) -> Tensor:
            return F.cross_entropy(logits, target)

        assert torch.compile(loss_of, backend="aot_eager", fullgraph=True)(leaf * 1, target) == expected
        if hasattr(torch.jit, "trace"):
            assert "cross_entropy_loss" in str(torch.jit.trace(loss_of, (leaf * 1, target)).graph)
            assert torch.jit.script(nn.CrossEntropyLoss())(leaf * 1, target) == expected
        assert is_lean(loss_of(leaf * 1, target))

    run(work, "auto")


@pytest.mark.parametrize("policy", ["observe", {"recompute": "none"}], ids=str)
def test_a_policy_can_switch_it_off(policy: Any) -> None:
    assert not run(lambda: is_lean(F.cross_entropy(inputs()[0] * 1, inputs()[1])), policy).value


def language_model() -> nn.Module:
    return nn.Sequential(nn.Embedding(64, 32), nn.Linear(32, 8192))


def next_token_loss(model: nn.Module, count: int = 512) -> Tensor:
    tokens = torch.randint(64, (count,))
    return F.cross_entropy(model(tokens), tokens + torch.randint(4, (count,)))


@pytest.mark.skipif(torch.__version__ < "2.5", reason="PyTorch does not say whether a graph is retained")
@pytest.mark.parametrize("policy", ["lossless", "auto"])
def test_one_tensor_of_the_logits_size_is_held_and_counted_even_in_a_sampled_step(policy: str) -> None:
    def work() -> int:
        model = language_model()
        with comet_runtime.paused() if policy == "auto" else contextlib.nullcontext():
            next_token_loss(model, 8).backward()
        return peak_growth(lambda: next_token_loss(model, 4096).backward())

    outcome, logits = run(work, policy), 4096 * 8192 * 4
    assert outcome.value < 1.5 * logits
    assert outcome.of("step")[-1]["saved_bytes"] == pytest.approx(logits, rel=0.01)


def test_a_sample_holds_no_error_for_each_block_where_the_stream_is_as_wide_as_the_logits() -> None:
    rows, width = 16_384, 256

    def peak_with(blocks: int) -> int:
        stream = nn.Linear(4, width)(torch.randn(rows, 4))
        for _ in range(blocks):
            stream = stream + stream * 0.01
        loss = F.cross_entropy(nn.Linear(width, width)(stream), torch.randint(width, (rows,)))
        assert is_lean(loss)
        return peak_growth(loss.backward)

    policy = {"host_pool_size": "2MiB"}
    shallow, deep = (run(lambda blocks=blocks: peak_with(blocks), policy).value for blocks in (2, 18))
    assert deep < shallow + rows * width * 4


@pytest.mark.parametrize("budget", [0.0002, 0.02])
def test_the_probabilities_are_compressed_within_the_budget(budget: float) -> None:
    def work() -> float:
        model = language_model()
        train(model, next_token_loss, 4)
        return noise(model, next_token_loss, 3)

    outcome = run(work, {"gradient_noise": budget, "rules": [{"match": {"op": "Addmm"}, "use": "exact"}]})
    assert 0 < outcome.value < 2 * budget
    assert outcome.of("sample")[-1]["measured_noise"] == pytest.approx(outcome.value, rel=0.6)
    assert outcome.ratio > 4


@pytest.mark.parametrize(("limit", "encoding"), [("100%", "none"), ("1MiB", "bounded")])
def test_under_a_limit_the_logits_are_kept_only_while_nothing_else_is_lossy(
    limit: str, encoding: str
) -> None:
    def work() -> None:
        hidden = [layer for _ in range(24) for layer in (nn.Linear(128, 128), nn.GELU())]
        train(nn.Sequential(nn.Embedding(64, 128), *hidden, nn.Linear(128, 8192)), next_token_loss, 3)

    outcome = run(work, {"memory_limit": limit}, may_warn=True)
    assert [place["encoding"] for place in outcome.places if place["op"] == "LogSoftmax"] == [encoding]
