"""`recompute: all`: whole blocks are computed again from their inputs."""

import pytest
import torch
import torch.nn.functional as F
from harness import as_bytes, comet_runtime, relative_error, run
from models import WIDTH, cnn, energy, gradients, image_loss, noise, rows, token_loss, train, transformer
from torch import nn

pytestmark = pytest.mark.skipif(
    torch.__version__ < "2.10", reason="its nodes show too little for some recipes"
)

EXACT, LOSSY = {"method": "lossless", "recompute": "all"}, {"recompute": "all"}


class Block(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class Adapted(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.frozen = nn.Linear(inputs, outputs).requires_grad_(False)
        self.adapter = nn.Sequential(nn.Linear(inputs, 8, bias=False), nn.Linear(8, outputs, bias=False))

    def forward(self, x):
        return self.frozen(x) + 2 * self.adapter(x)


def feed_forward(*middle, layer=nn.Linear):
    blocks = (Block(nn.LayerNorm(WIDTH), layer(WIDTH, 512), *middle, layer(512, WIDTH)) for _ in range(3))
    return nn.Sequential(nn.Linear(WIDTH, WIDTH), *blocks)


def row_loss(model):
    return energy(model(rows(512)))


def autocast_loss(model):
    with torch.autocast("cpu"):
        return token_loss(model, 16, 64)


# Each with the least ratio that computing its blocks again must give.
MODELS = {
    "transformer": (transformer, token_loss, 5),
    "autocast": (transformer, autocast_loss, 3),
    "cnn": (cnn, image_loss, 6),
    "dropout": (lambda: feed_forward(nn.GELU(), nn.Dropout(0.2)), row_loss, 8),
    "adapters": (lambda: feed_forward(nn.SiLU(), layer=Adapted), row_loss, 6),
    "relu6": (lambda: feed_forward(nn.ReLU6(inplace=True)), row_loss, 4),
}


def trained(name):
    """The weights and running statistics after a few steps, and the generator's state."""
    build, loss, _ = MODELS[name]
    model = build()
    train(model, loss, 4)
    return [*model.state_dict().values(), torch.get_rng_state()]


@pytest.mark.parametrize("name", MODELS)
def test_lossless_keeps_every_bit_and_stores_little_but_the_blocks_inputs(name):
    outcome = run(trained, EXACT, name)
    assert as_bytes(outcome.value) == as_bytes(run(trained, None, name).value)
    first = outcome.of("step")[0]
    assert min(outcome.ratio, first["saved_bytes"] / first["stored_bytes"]) > MODELS[name][2]


@pytest.mark.parametrize("name", ["transformer", "cnn", "dropout", "adapters"])
def test_with_compressed_inputs_it_stores_less_within_the_noise_budget(name):
    def work():
        build, loss, _ = MODELS[name]
        model = build()
        train(model, loss, 4)
        return noise(model, loss)

    outcome, usual = run(work, LOSSY), run(work, "auto")
    assert outcome.value < 0.03
    assert outcome.of("step")[0]["stored_bytes"] < usual.of("step")[0]["stored_bytes"]


def test_attention_with_a_mask_is_computed_again():
    def work():
        project = nn.Linear(WIDTH, 3 * WIDTH)
        query, key, value = project(rows(512)).view(4, 128, 3, 2, -1).permute(2, 0, 3, 1, 4)
        loss = energy(
            F.scaled_dot_product_attention(query, key, value, torch.rand(128, 128) < 0.8, scale=0.3)
        )
        del query, key, value
        loss.backward()
        return gradients(project)

    outcome = run(work, EXACT)
    assert as_bytes(outcome.value) == as_bytes(run(work).value)
    assert outcome.of("step")[0]["recomputed_bytes"] == 4 * rows(512).nbytes


def test_another_models_step_leaves_its_recipes_alone_and_its_own_step_does_not_spoil_them():
    def work():
        first, last, other = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 4), nn.Linear(4, 4)
        batch, found = rows(), []
        for stepped in (other, first):
            for each in stepped.parameters():
                each.grad = torch.ones_like(each)
            loss = energy(last(F.gelu(first(batch))))
            energy(last(F.gelu(first(batch))))  # Its saves let the library take the first graph's tensors.
            torch.optim.SGD(stepped.parameters(), 0.1).step()
            found += torch.autograd.grad(loss, [first.weight, last.weight])
        return found

    outcome = run(work, EXACT)
    assert as_bytes(outcome.value) == as_bytes(run(work).value)
    assert [step["recomputed_bytes"] // rows().nbytes for step in outcome.of("step")] == [2, 1]


def test_a_weight_that_changes_unseen_raises_and_names_the_remedy():
    def work():
        model = feed_forward(nn.GELU())
        loss = row_loss(model)
        model[1][1].weight.data.mul_(2)
        loss.backward()

    outcome = run(work, EXACT, may_raise=True)
    assert outcome.error == "RuntimeError" and "recompute: none" in outcome.said


class Tampering(nn.Module):
    """From the fourth step on, it changes its input in a way that leaves no trace in the graph."""

    def __init__(self, change):
        super().__init__()
        self.change, self.is_on = change, False

    def forward(self, x):
        if self.is_on:
            with torch.no_grad():
                self.change(x)
        return x


def errors_under(change):
    tampering = Tampering(change)
    model, errors = feed_forward(tampering, nn.GELU()), []
    for step in range(1, 8):
        tampering.is_on, batch = step >= 4, rows(512)
        with comet_runtime.paused():
            exact = torch.autograd.grad(energy(model(batch)), model.parameters())
        errors.append(relative_error(torch.autograd.grad(energy(model(batch)), model.parameters()), exact))
    return errors


def test_a_late_change_in_place_is_seen_in_time():
    errors = run(errors_under, LOSSY, torch.Tensor.neg_).value
    assert max(errors[3:]) < 1.25 * max(errors[:3])
    assert max(run(errors_under, EXACT, lambda x: x.data.neg_()).value) == 0


def test_a_late_write_through_data_is_found_out_within_its_step():
    outcome = run(errors_under, LOSSY, lambda x: x.data.neg_(), may_warn=True)
    (warning,) = outcome.of("warning")
    assert "no longer computed as it was" in warning["message"]
    errors = outcome.value
    assert max(errors[4:]) < 1.25 * max(errors[:3]) < errors[3]
