"""Recipes through batch norm, ReLU, pools and light convolutions; and readers that need only a shape."""

import pytest
import torch
import torch.nn.functional as F
from harness import as_bytes, comet_runtime, relative_error, run
from models import Residual, gradients, image_loss, images, noise, train
from torch import nn


def layer(inputs, outputs, size, *after):
    return nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False), nn.BatchNorm2d(outputs), *after


def bottlenecks(activation=nn.ReLU):
    def block():
        return Residual(*layer(32, 8, 1, activation()), *layer(8, 8, 3, activation()), *layer(8, 32, 1))

    return nn.Sequential(
        *layer(3, 32, 3, nn.ReLU()), block(), block(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 4)
    )


def loss(model):
    return image_loss(model, 32, 16)


def recomputed(outcome):
    return {(place["module"], place["op"]) for place in outcome.places if place["encoding"] == "recomputed"}


def measured(activation, layout=torch.contiguous_format):
    model = bottlenecks(activation).to(memory_format=layout)
    train(model, loss, 8)
    return noise(model, loss)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("activation", [nn.ReLU, nn.SiLU, lambda: nn.ReLU6(inplace=True)])
def test_they_store_less_within_the_same_noise(activation, layout):
    derived, stored = (
        run(measured, policy, activation, layout) for policy in ("auto", {"recompute": "none"})
    )
    assert derived.value < 0.03
    assert derived.ratio > 1.25 * stored.ratio
    assert ("3.7", "NativeBatchNorm") in recomputed(derived)  # It widens.
    assert ("3.4", "NativeBatchNorm") not in recomputed(derived)


def test_lossless_derives_a_relu_exactly_and_runs_no_convolution_again():
    def work():
        model = bottlenecks()
        train(model, loss, 3)
        return list(model.state_dict().values())

    outcome = run(work, "lossless")
    assert as_bytes(outcome.value) == as_bytes(run(work).value)
    assert {op for _, op in recomputed(outcome)} == {"Convolution"}  # Its input, which a ReLU made.


def test_a_derived_relu_keeps_its_mask():
    """The bias's gradient depends on the mask, and on no value."""

    def work():
        model, x = nn.Sequential(*layer(3, 16, 3, nn.ReLU()), nn.Conv2d(16, 8, 3)), images()[0]
        for _ in range(4):
            model.zero_grad()
            model(x).backward(torch.randn(32, 8, 30, 30))
        return [model[1].bias.grad]

    outcome = run(work, "comet")
    assert ("3", "Convolution") in recomputed(outcome)
    assert as_bytes(outcome.value) == as_bytes(run(work).value)


@pytest.mark.parametrize("pool", [F.max_pool2d, F.avg_pool2d])
def test_a_pool_is_derived_only_from_values_that_are_stored_anyway(pool):
    def work(has_branch):
        first, branch, last = (nn.Conv2d(inputs, 16, 3, padding=1) for inputs in (3, 16, 16))
        for _ in range(2):
            x = first(images()[0]).relu()
            y = (branch(x) if has_branch else 0) + last(pool(x, 3, 1, 1))
            del x
            y.square().mean().backward()

    derived = [
        run(work, "comet", has_branch).of("step")[-1]["recomputed_bytes"] for has_branch in (False, True)
    ]
    assert derived == [0, 32 * 16 * 32 * 32 * 4]


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_light_convolution_runs_on_its_weight_as_forward_read_it(layout):
    def work():
        model, errors = bottlenecks().to(memory_format=layout), []
        weight = model[3][6].weight
        for step in range(8):
            batch, labels = images(16, 16)
            with comet_runtime.paused():
                plain = F.cross_entropy(model(batch), labels)
            value = F.cross_entropy(model(batch), labels)
            if step >= 4:
                weight.data.neg_()
            errors.append(
                relative_error(*(torch.autograd.grad(each, model.parameters()) for each in (value, plain)))
            )
        return errors

    outcome = run(work, "auto")
    assert ("3.7", "NativeBatchNorm") in recomputed(outcome)
    assert max(outcome.value[4:]) < 2 * max(outcome.value[:4])


def test_observing_drops_no_sample_for_a_derived_relu():
    outcome = run(lambda: train(bottlenecks(), loss, 9), "observe", may_warn=True)
    assert not outcome.warnings


@pytest.mark.parametrize("after", [1, 6])
def test_a_late_write_through_data_is_seen_in_time(after):
    def work():
        model, errors = bottlenecks(), []
        for step in range(1, 8):
            if step == 5:
                model[3][after].register_forward_hook(
                    lambda _module, _inputs, output: [output.data.neg_(), None][1]
                )
            batch, labels = images(16, 16)
            with comet_runtime.paused():
                exact = torch.autograd.grad(F.cross_entropy(model(batch), labels), model.parameters())
            seen = torch.autograd.grad(F.cross_entropy(model(batch), labels), model.parameters())
            errors.append(relative_error(seen, exact))
        return errors

    errors = run(work, "auto").value
    assert max(errors[4:]) < 2 * max(errors[:4])


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("pool", [nn.MaxPool2d(2), nn.AvgPool2d(2), nn.ReflectionPad2d(1)])
def test_nothing_is_restored_for_its_shape(pool, layout):
    def work():
        model = nn.Sequential(nn.Conv2d(3, 16, 3), pool, nn.Conv2d(16, 16, 3), nn.Tanh()).to(
            memory_format=layout
        )
        model(images()[0]).sum().backward()
        return gradients(model)

    outcome = run(work, "lossless")
    assert as_bytes(outcome.value) == as_bytes(run(work).value)
    (shape,) = (place["id"] for place in outcome.places if place["role"] == "shape")
    moments = {moment[0] for moment in outcome.of("detail")[-1]["timeline"] if moment[4] == shape}
    assert "encoded" in moments and "decoded" not in moments


def test_a_derived_batch_norm_does_not_shrink_the_next_layers_gradient():
    def work():
        model, along, squares = bottlenecks(), 0, 0
        train(model, loss, 30)
        weights = [each for each in model.parameters() if each.dim() > 1]
        for _ in range(10):
            batch, labels = images(32, 16)
            with comet_runtime.paused():
                exact = torch.autograd.grad(F.cross_entropy(model(batch), labels), weights)
            seen = torch.autograd.grad(F.cross_entropy(model(batch), labels), weights)
            along += torch.stack([(one * other).sum() for one, other in zip(seen, exact, strict=True)])
            squares += torch.stack([each.square().sum() for each in exact])
        return (along / squares).tolist()

    outcome = run(work, "auto")
    assert "Convolution" in {op for _, op in recomputed(outcome)}
    assert outcome.value == pytest.approx([1] * 8, abs=0.04)


def test_a_float16_batch_norm_survives_a_variance_beyond_its_range():
    def work():
        model = nn.Sequential(nn.BatchNorm2d(32), nn.Conv2d(32, 4, 1)).half()
        for scale in (1, 1, 1, 1000):
            batch = torch.randn(8, 32, 32, 32).half().requires_grad_()
            with comet_runtime.paused():
                exact = torch.autograd.grad(model(batch * scale).float().square().mean(), model[1].weight)
            seen = torch.autograd.grad(model(batch * scale).float().square().mean(), model[1].weight)
        return relative_error([seen[0].float()], [exact[0].float()])

    assert run(work, "auto").value < 0.2
