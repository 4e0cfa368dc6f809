"""Where a role's usual bound would ruin the gradient, it is right from the first step on."""

import pytest
import torch
import torch.nn.functional as F
from harness import comet_runtime, relative_error, run
from models import WIDTH, mlp, rows
from torch import nn


def coin(like):
    return torch.rand_like(like) < 0.5


def cross_entropy_of(p):
    y = coin(p).float()
    return -(y * (p + 1e-7).log() + (1 - y) * (1 - p + 1e-7).log())


def written_out_cross_entropy(z):
    return cross_entropy_of((8 * z).sigmoid())


def cross_entropy_of_some(z):
    valid = coin(z)
    return F.binary_cross_entropy((6 * z).sigmoid()[valid], coin(z).float()[valid])


def squashed_log_probability(z):
    return (1 - (4 * z + 0.1).tanh().pow(2) + 1e-6).log()


def charbonnier(z):
    return ((z - torch.randn_like(z)) ** 2 + 1e-12).sqrt()


def angle(z):
    return (2 * z).clamp(-1 + 1e-6, 1 - 1e-6).acos()


def masked_entropy(z):
    return torch.distributions.Categorical(logits=z.masked_fill(coin(z), -1e8)).entropy()


def attention_with_a_huge_channel(z):
    value = z.view(4, 2, -1, WIDTH)
    query, key = (value.roll(shift, 2).index_fill(3, torch.tensor(0), 800) for shift in (1, 2))
    return F.scaled_dot_product_attention(query, key, value + 0) * torch.randn_like(value)


def batch_norm_far_from_zero(z):
    return F.batch_norm(z + 50, None, None, training=True) * torch.randn_like(z)


def layer_norm_with_huge_rows(z):
    return F.layer_norm(
        z * (1 + 300 * (torch.arange(len(z))[:, None] % 32 == 0)), [WIDTH]
    ) * torch.randn_like(z)


def pooled_over_time(z):
    frames = (8 * z - 8).sigmoid().view(-1, 16, WIDTH)
    return cross_entropy_of((frames * frames).sum(1) / frames.sum(1))


def pooled_by_maximum(z):
    return cross_entropy_of(F.max_pool2d((12 * z - 8).sigmoid()[None], 2))


def log_mel_spectrogram(z):
    sound = z.cumsum(1).cumsum(1).view(16, -1)
    parts = torch.view_as_real(torch.stft(sound, 64, window=torch.hann_window(64), return_complex=True))
    return (torch.eye(33)[::2] @ parts.square().sum(-1) + 1e-9).log() * torch.randn(16, 17, 513)


def gaussian_likelihood(z):
    mean, deviation = z[:, ::2], (4 * z[:, 1::2]).exp()
    seen = (mean + deviation * torch.randn_like(mean)).detach()
    return torch.distributions.Normal(mean, deviation).log_prob(seen)


def entropy_of_flat_logits(z):
    return torch.distributions.Categorical(logits=0.05 * z).entropy()


def relative_squared_error(z):
    scale = (3 * torch.randn_like(z)).exp()
    return (z - (z + scale * torch.randn_like(z)).detach()).square() / scale.square()


def nearly_cancelling(z):
    return (0.1 * z - (0.1 * z).tanh()) * torch.randn_like(z)


def saturated_rows(z):
    return (z * (1 + 500 * (torch.arange(len(z))[:, None] % 16 == 0))).sigmoid() * torch.randn_like(z)


def feature_map_with_a_huge_column(z):
    return F.gelu((z + 1e4 * (torch.arange(WIDTH) == 0)).view(1, 1, -1, WIDTH))


def errors_of(loss, steps, is_whole_pass=False):
    def gradient(layer, seed):
        torch.manual_seed(seed)
        wanted = [layer.weight, layer.bias] if is_whole_pass else [layer.weight]
        return torch.autograd.grad(loss(layer, rows()).mean(), wanted)[:1]

    layer, errors = nn.Linear(WIDTH, WIDTH), []
    for step in range(steps):
        with comet_runtime.paused():
            exact = gradient(layer, step)
        errors.append(relative_error(gradient(layer, step), exact))
    return errors


@pytest.mark.parametrize(
    "loss",
    [
        written_out_cross_entropy,
        cross_entropy_of_some,
        squashed_log_probability,
        charbonnier,
        angle,
        masked_entropy,
        attention_with_a_huge_channel,
        batch_norm_far_from_zero,
        layer_norm_with_huge_rows,
        pooled_over_time,
        pooled_by_maximum,
        log_mel_spectrogram,
        gaussian_likelihood,
        entropy_of_flat_logits,
        relative_squared_error,
        nearly_cancelling,
        saturated_rows,
        feature_map_with_a_huge_column,
    ],
)
@pytest.mark.parametrize("format", ["entropy", "fixed_rate"])
def test_every_step_is_close(loss, format):
    outcome = run(errors_of, {"format": format}, lambda layer, x: loss(layer(x)), 4)
    assert all(error < 0.25 for error in outcome.value)
    assert outcome.of("step")[-1]["saved_bytes"] > 0


def test_a_layer_whose_input_is_far_from_zero_before_a_batch_norm():
    def loss(layer, x):
        return F.batch_norm(layer(x + 30), None, None, training=True) * torch.randn_like(x)

    assert max(run(errors_of, "auto", loss, 4).value) < 0.25


def test_a_second_model_is_checked_against_the_same_loss():
    def work():
        def loss(layer, x):
            return cross_entropy_of(nn.Sequential(layer, nn.Sigmoid())(8 * x))

        return [errors_of(loss, 1)[0] for _ in range(2)]

    assert max(run(work, "auto").value) < 0.25


def with_a_huge_channel(z):
    return z + 1e4 * (torch.arange(WIDTH) == 0)


def gelu_with_a_huge_channel(z):
    return F.gelu(with_a_huge_channel(z))


def norm_of_huge_tokens(z):
    huge = 1000 * torch.randn_like(z) * (torch.arange(len(z))[:, None] % 16 == 0)
    return F.rms_norm(z + huge, (WIDTH,)) * torch.randn(WIDTH)


@pytest.mark.parametrize("format", ["entropy", "fixed_rate"])
@pytest.mark.parametrize("loss", [gelu_with_a_huge_channel, norm_of_huge_tokens])
def test_outliers_among_tokens_are_harmless_from_the_first_step(loss, format):
    outcome = run(errors_of, {"format": format}, lambda layer, x: loss(layer(x)), 1)
    assert outcome.value[0] < 0.15
    assert outcome.ratio > 3


def test_a_hazard_that_only_a_sample_shows_is_mended_by_one():
    def loss(layer, x):
        return (layer(x + 0.05 * torch.randn_like(x)) - layer(x)) * torch.randn_like(
            x
        )  # Whole layers cancel.

    # PyTorch 2.4 does not show enough to sample a pass that leaves out the bias.
    errors = run(errors_of, "auto", loss, 4, torch.__version__ < "2.5").value
    assert errors[0] > 0.25
    assert all(error < 0.15 for error in errors[1:])


def test_a_loss_made_of_derivatives_is_exact_after_the_first_step():
    def work():
        model, losses = mlp(2), []
        for _ in range(3):
            x = rows(requires_grad=True)
            (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
            (curvature,) = torch.autograd.grad(slope.sum(), x, create_graph=True)
            losses.append(curvature.square().mean())
            losses[-1].backward()
        return [loss.item() for loss in losses[1:]]

    assert run(work, "auto").value == run(work).value
