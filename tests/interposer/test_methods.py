"""COMET, AC-GC and Gist on real layers. Their formulas are tested in tests/policy."""

import functools

import pytest
import torch
from harness import as_bytes, comet_runtime, run
from models import cnn, gradients, image_loss, images, noise, train
from torch import nn


def trained(steps=8):
    model = cnn()
    train(model, image_loss, steps)
    return gradients(model)


def encodings(outcome, role):
    return {place["encoding"] for place in outcome.places if place["role"] == role} - {"none"}


def test_comets_gradient_error_is_normal_with_the_predicted_deviation():
    def work():
        model = nn.Sequential(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3))
        x, slope = images(16)[0], torch.randn(16, 64, 28, 28)

        def weight_gradient():
            model.zero_grad()
            model(x).backward(slope)
            return model[2].weight.grad

        with comet_runtime.paused():
            exact = weight_gradient()
        errors = [weight_gradient() - exact for _ in range(4)]
        return errors[-1].flatten()

    outcome = run(work, {"method": "comet", "comet": {"spatial_correction": True, "lorenzo": False}})
    (figures,) = (place["figures"] for place in outcome.places if place["module"] == "2")
    scores = outcome.value / figures["predicted_deviation"]
    assert float(scores.std()) == pytest.approx(1, abs=0.05)
    assert abs(float(scores.mean())) < 0.05
    for width, share in ((1, 0.6827), (2, 0.9545), (3, 0.9973)):
        assert float((scores.abs() < width).float().mean()) == pytest.approx(share, abs=0.02)
    assert figures["achieved_deviation"] == pytest.approx(figures["predicted_deviation"], rel=0.05)


def test_comet_as_published_compresses_activations_computes_the_rest_again_and_reports_its_miss():
    outcome = run(trained, "comet")
    assert encodings(outcome, "convolution") == {"lorenzo", "recomputed"}
    assert encodings(outcome, "batch_norm") == {"lorenzo"}
    assert outcome.ratio > 8
    layers = [
        place["figures"] for place in outcome.places if place["role"] == "convolution" and "figures" in place
    ]
    assert layers
    # The rule has no term for the 256 positions of these maps.
    for figures in layers:
        assert figures["achieved_deviation"] > 4 * figures["predicted_deviation"]


def test_comet_reads_the_optimizers_momentum_in_the_units_of_a_scaled_loss():
    def bounds(loss_scale, momentum):
        def work():
            model = cnn(1)
            optimizer = torch.optim.SGD(model.parameters(), 0, momentum=momentum)
            for _ in range(4):
                optimizer.zero_grad()
                (image_loss(model, 16) * loss_scale).backward()
                for parameter in model.parameters():
                    parameter.grad /= loss_scale
                optimizer.step()

        return [
            place["absolute_bound"] for place in run(work, "comet").places if place["encoding"] == "lorenzo"
        ]

    with_momentum = bounds(1, 0.9)
    assert with_momentum != pytest.approx(bounds(1, 0), rel=1e-3)
    assert bounds(1024, 0.9) == pytest.approx(with_momentum, rel=1e-3)


def test_comet_takes_the_momentum_as_an_average_of_gradients():
    def bound(build_optimizer):
        def work():
            model, x = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Conv2d(8, 8, 3)), images(16)[0]
            optimizer = build_optimizer(model.parameters())
            for _ in range(32):
                optimizer.zero_grad()
                model(x).sum().backward()
                optimizer.step()

        # So fine a bound leaves the gradient as it is.
        outcome = run(work, {"method": "comet", "comet": {"momentum_fraction": 1e-5}})
        (place,) = (place for place in outcome.places if place["module"] == "1")
        return place["absolute_bound"]

    # Every step has the same gradient, so any average of them is that gradient.
    without = bound(lambda weights: torch.optim.SGD(weights, 0))
    for options in ({"momentum": 0.8}, {"momentum": 0.8, "dampening": 0.5}):
        assert bound(functools.partial(torch.optim.SGD, lr=0, **options)) == pytest.approx(without, rel=0.02)
    assert bound(lambda weights: torch.optim.Adam(weights, 0, (0.8, 0.99))) == pytest.approx(
        without, rel=0.02
    )


@pytest.mark.parametrize("codec", ["bounded", "autoquant", "autoquantz", "autocusz"])
def test_acgc_keeps_the_gradient_error_under_e2(codec):
    def work():
        model = cnn()
        train(model, image_loss, 8)
        return noise(model, image_loss)

    outcome = run(work, {"method": "acgc", "acgc": {"codec": codec, "e2": 0.5}})
    assert (
        encodings(outcome, "convolution")
        == encodings(outcome, "batch_norm")
        == {codec.replace("autocusz", "lorenzo")}
    )
    assert 0 < outcome.value < 0.5
    assert outcome.ratio > 2


def test_gists_lossless_encodings_give_identical_gradients():
    outcome = run(trained, {"method": "gist", "gist": {"precision": "exact"}})
    assert as_bytes(outcome.value) == as_bytes(run(trained).value)
    assert {place["encoding"] for place in outcome.places} == {"mask", "window_index", "exact", "none"}


def test_gists_narrower_floats_store_less():
    precisions = ("fp16", "fp10", "fp8")
    outcomes = [run(trained, {"method": "gist", "gist": {"precision": each}}, 1) for each in precisions]
    assert [encodings(each, "batch_norm") for each in outcomes] == [{each} for each in precisions]
    assert 2 < outcomes[0].ratio < outcomes[1].ratio < outcomes[2].ratio
