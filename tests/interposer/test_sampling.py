"""`auto` keeps its budget however the script trains, and sampling leaves no trace."""

import copy
import functools
import random
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from harness import as_bytes, run
from models import (
    cnn,
    gradients,
    image_loss,
    images,
    mlp,
    noise,
    rows,
    step_of,
    token_loss,
    train,
    transformer,
)
from torch import nn

BUDGET = 0.02


def steady(build=cnn, loss=image_loss):
    model = build()
    train(model, loss, 10)
    return noise(model, loss)


def attention():
    return steady(transformer, token_loss)


def changing_shapes():
    model, draw = cnn(), random.Random(0)
    train(model, lambda model: image_loss(model, draw.choice((16, 32, 48)), draw.choice((24, 32, 40))), 10)
    return noise(model, image_loss)


def skipped_layers():
    def loss(model):
        x, labels = images()
        for index, layer in enumerate(model):
            x = x if 4 <= index < 8 and torch.rand(()) < 0.3 else layer(x)
        return F.cross_entropy(x, labels)

    return steady(lambda: cnn(4), loss)


def shared_weights():
    def build():
        model = cnn()
        model[5] = model[4]
        return model

    return steady(build)


def frozen_layers():
    def build():
        model = cnn()
        model[4].requires_grad_(False)
        return model

    return steady(build)


def accumulation_and_loss_scaling():
    model = cnn()
    optimizer = torch.optim.SGD(model.parameters(), 0.02, momentum=0.9)
    scaler = torch.amp.GradScaler("cpu", init_scale=1024, growth_interval=1)
    for _ in range(5):
        optimizer.zero_grad()
        for _ in range(2):
            scaler.scale(image_loss(model) / 2).backward()
        scaler.step(optimizer)
        scaler.update()
    return noise(model, image_loss)


def two_models():
    jobs = [(cnn(), image_loss), (transformer(), token_loss)]
    for _ in range(10):
        for job in jobs:
            train(*job, 1)
    return max(noise(*job) for job in jobs)


@pytest.mark.parametrize(
    "work",
    [
        steady,
        attention,
        changing_shapes,
        skipped_layers,
        shared_weights,
        frozen_layers,
        accumulation_and_loss_scaling,
        two_models,
    ],
)
@pytest.mark.parametrize("format", ["entropy", "fixed_rate"])
def test_the_budget_is_kept_and_used(work, format):
    outcome = run(work, {"format": format})
    assert BUDGET / 10 < outcome.value < 2 * BUDGET
    assert outcome.ratio > 5
    assert len(outcome.of("sample")) >= 3


def test_a_larger_budget_buys_a_higher_ratio():
    tight, loose = (run(steady, {"gradient_noise": budget}) for budget in (0.002, 0.1))
    assert tight.value < 0.004 < loose.value < 0.2
    assert loose.ratio > 1.5 * tight.ratio


def test_an_operator_that_has_no_role_is_exact_until_it_is_measured():
    def work(steps):
        model = mlp(3, nn.Softsign).append(nn.Linear(128, 128)).append(nn.ELU()).append(nn.Linear(128, 1))
        train(model, lambda model: (model(rows()).sin() - 1).square().mean(), steps)

    def encoding(steps):
        return next(place for place in run(work, "auto", steps).places if place["op"] == "Elu")["encoding"]

    assert (encoding(1), encoding(4)) == ("none", "bounded")


def test_sampling_fires_no_hook_twice_and_draws_no_random_number():
    def work():
        model, calls = cnn().append(nn.Dropout(0.1)), []
        model[0].weight.register_hook(lambda _: calls.append("weight"))
        model[0].weight.register_post_accumulate_grad_hook(lambda _: calls.append("accumulated"))
        model[4].register_full_backward_hook(lambda *_: calls.append("module"))
        for _ in range(3):
            hidden = model[:5](images()[0])
            hidden.register_hook(lambda _: calls.append("tensor"))
            hidden.grad_fn.register_prehook(lambda _: calls.append("before"))
            hidden.grad_fn.register_hook(lambda *_: calls.append("after"))
            step_of(model, model[5:](hidden))
        return calls, as_bytes([torch.get_rng_state()]), as_bytes(gradients(model))

    plain, lossy, observed = (run(work, policy) for policy in (None, "auto", "observe"))
    assert lossy.of("sample")
    assert lossy.value[:2] == plain.value[:2]
    assert observed.of("sample")
    assert observed.value == plain.value


def measured_noises(outcome):
    return {event["step"]: event["measured_noise"] for event in outcome.of("sample")}


def test_parameters_that_are_made_anew_in_each_step_keep_their_variance():
    def work(renews):
        model = transformer(1)
        for _ in range(8):
            model.zero_grad()
            if renews:
                model.load_state_dict(copy.deepcopy(model.state_dict()), assign=True)
            token_loss(model).backward()

    kept, renewed = (measured_noises(run(work, "auto", renews)) for renews in (False, True))
    assert len(kept) == 3
    assert renewed == pytest.approx(kept)


@pytest.mark.parametrize("interrupted", ["half_difference", "coordinates"])
def test_a_pass_whose_probe_is_interrupted_teaches_nothing(interrupted):
    def work():
        from comet_runtime import _sampling

        model = mlp()
        with mock.patch.object(_sampling, interrupted, side_effect=KeyboardInterrupt):
            with pytest.raises(KeyboardInterrupt):
                step_of(model, model(rows()))
        for _ in range(3):
            step_of(model, model(rows()))

    assert min(measured_noises(run(work, "auto"))) > 1


def bounds_in(detail):
    return [place["relative_bound"] for place in detail["places"] if place["encoding"] == "bounded"]


def directly(forward):
    return forward()


def after_another_graph(forward):
    """The other graph takes the shortcuts to the earliest layer."""
    other = torch.ones(4, requires_grad=True)
    for _ in range(8):
        other = other.sin()
    return forward()


def on_another_thread(forward):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(forward).result()


@pytest.mark.parametrize("call", [directly, after_another_graph, on_another_thread])
def test_a_first_layers_gradient_that_is_not_finite_halves_every_bound_at_once(call):
    def work():
        model = cnn()
        first, rest = model[0], model[1:]

        def forward(factor):
            batch, labels = images()
            features = first(batch)
            features.register_hook(lambda gradient: gradient * factor)
            return F.cross_entropy(rest(features), labels)

        for step in range(1, 9):
            model.zero_grad()
            call(functools.partial(forward, torch.inf if step == 7 else 1)).backward()

    outcome = run(work, "auto")
    assert next(event["step"] for event in outcome.of("sample") if event["cause"] == "non_finite") == 7
    before, after = map(bounds_in, outcome.of("detail")[-2:])
    assert before and after == pytest.approx([bound / 2 for bound in before], rel=0.01)


def test_a_change_of_scale_brings_the_next_sample_forward():
    def work(jump):
        model = mlp(3, nn.GELU)
        for step in range(20):
            step_of(model, model(rows() * (jump if step >= 11 else 1)))

    def causes(jump):
        return [event["cause"] for event in run(work, "auto", jump).of("sample")]

    assert "drift" in causes(10)
    assert "drift" not in causes(1)


def test_a_wide_convolution_run_in_parts_measures_the_same_noise():
    def work(is_whole):
        from comet_runtime._sampling import Convolution

        asked, in_parts = [], Convolution.carry_in_parts

        def carry(layer, error, layer_input, results, parts):
            asked.append(parts)
            if is_whole:
                return layer._backward(layer_input, error.float(), [each is not None for each in results])
            return in_parts(layer, error, layer_input, results, parts)

        Convolution.carry_in_parts = carry
        layers = [nn.Conv2d(3, 16, 1), nn.ReLU(), nn.Conv2d(16, 16, 3, 4), nn.BatchNorm2d(16), nn.ReLU()]
        model = nn.Sequential(*layers, nn.Conv2d(16, 10, 3, 2), nn.AdaptiveAvgPool2d(1), nn.Flatten())
        image_loss(model, 16, 128).backward()
        return asked

    whole, in_parts = (run(work, "auto", is_whole) for is_whole in (True, False))
    assert in_parts.value == [4]
    assert measured_noises(in_parts) != measured_noises(whole)
    assert measured_noises(in_parts) == pytest.approx(measured_noises(whole), rel=0.02)


def test_a_wide_matrix_taken_in_parts_measures_the_same_noise():
    def largest_extra_gradient(is_whole):
        from comet_runtime import _sampling

        sizes, compute = [], _sampling.FullyConnected.weight_gradient

        def noted(*arguments):
            result = compute(*arguments)
            sizes.append(result.numel())
            return result

        _sampling.FullyConnected.weight_gradient = noted
        if is_whole:
            _sampling.by_feature = lambda gradient, _: [gradient]
        model = nn.Sequential(nn.Linear(128, 2048), nn.ReLU(), nn.Linear(2048, 4096))
        model(rows(32)).std().backward()
        return max(sizes)

    whole, in_parts = (run(largest_extra_gradient, "auto", is_whole) for is_whole in (True, False))
    assert whole.value == 2 * in_parts.value
    assert measured_noises(whole)[1] > 0
    assert measured_noises(in_parts) == pytest.approx(measured_noises(whole))


@pytest.mark.parametrize("gate_rows", [None, 1])
def test_a_products_noise_is_that_of_running_it_again(gate_rows):
    def measured(product):
        def loss(model):
            x = rows()
            return model[2](product(model[0](x), model[1](x[:gate_rows]))).std()

        train(nn.ModuleList(nn.Linear(128, 128) for _ in range(3)), loss, 1)

    by_formula, by_rerun = (
        run(measured, "auto", product).of("sample")[0]["measured_noise"]
        for product in (torch.mul, lambda a, b: torch.addcmul(torch.zeros(()), a, b))
    )
    assert by_formula == pytest.approx(by_rerun, rel=0.05)


def gated_loss(model, count):
    x = rows(count)
    return (x + model[2](F.silu(model[0](x)) * model[1](x))).std()


def gated_model():
    return nn.ModuleList([nn.Linear(128, 1024), nn.Linear(128, 1024), nn.Linear(1024, 128)])


def test_wide_errors_that_wait_as_bytes_measure_the_same_noise():
    def work(is_narrowed):
        from comet_runtime import _sampling

        class Whole:
            def __init__(self, error):
                self.widened, self.add = error.clone, error.add_

        if not is_narrowed:
            _sampling.Narrowed = Whole
        gated_loss(gated_model(), 4096).backward()

    whole, narrowed = (measured_noises(run(work, "auto", each)) for each in (False, True))
    assert narrowed != whole
    assert narrowed == pytest.approx(whole, rel=0.02)


def test_an_expanded_factor_is_sampled():
    def work():
        model = mlp()
        (model(rows()).add(0)[:, :1].expand(-1, 128) * model(rows())).std().backward()

    assert measured_noises(run(work, "auto"))[1] > 0


def test_a_pass_that_ends_at_a_view_is_sampled():
    def work():
        model = mlp(3, nn.GELU)
        hidden = model[0](rows()).view(-1, 128)
        torch.autograd.grad(model[1:](hidden).square().mean(), [hidden, *model[1:].parameters()])

    assert measured_noises(run(work, "auto"))[1] > 0
