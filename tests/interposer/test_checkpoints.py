"""The inputs of checkpoints are compressed, so that the two savings add up."""

import pytest
import torch
from harness import relative_error, run
from models import WIDTH, cnn, gradients, image_loss, noise, rows, step_of, token_loss, train, transformer
from torch import nn
from torch.utils.checkpoint import checkpoint


class Checkpointed(nn.Module):
    def __init__(self, block, reentrant):
        super().__init__()
        self.block, self.reentrant = block, reentrant

    def forward(self, x):
        return checkpoint(self.block, x, use_reentrant=self.reentrant)


def inputs_of(outcome):
    return [place for place in outcome.places if place["op"] == "Checkpoint"]


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize(
    ("build", "loss", "blocks", "role"),
    [(cnn, image_loss, (4, 5), "checkpoint_kinked"), (transformer, token_loss, (1, 2), "checkpoint")],
)
def test_inputs_shrink_within_twice_the_noise_budget(build, loss, blocks, role, reentrant):
    def work():
        model = build()
        for index in blocks:
            model[index] = Checkpointed(model[index], reentrant)
        train(model, loss, 10)
        return noise(model, loss)

    outcome = run(work, "auto")
    assert outcome.value < 0.04
    assert [place["role"] for place in inputs_of(outcome)] == [role] * 2
    assert all(place["saved_bytes"] > 2.5 * place["stored_bytes"] for place in inputs_of(outcome))


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_region_that_routes_by_value_gets_its_exact_input(reentrant):
    class Experts(nn.Module):
        def __init__(self):
            super().__init__()
            self.experts = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(2))

        def forward(self, x):
            chosen = x[:, 0] > x[:, 1]
            return torch.cat([self.experts[0](x[chosen]), self.experts[1](x[~chosen])])

    def work():
        model = nn.Sequential(*(Checkpointed(Experts(), reentrant) for _ in range(3)))
        for _ in range(3):
            step_of(model, model(rows(4096, requires_grad=True) * 2).sum())
        return gradients(model)

    outcome = run(work, "auto")
    assert {place["role"] for place in inputs_of(outcome)} == {"delicate"}
    assert relative_error(outcome.value, run(work).value) < 0.05


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_region_with_a_branch_that_gets_no_gradient_gets_its_exact_input(reentrant):
    class Switch(nn.Linear):
        def forward(self, x):
            return torch.where(super().forward(x).argmax(1, True) % 2 == 0, x.sin(), x.cos())

    def work():
        model = nn.Sequential(nn.Linear(WIDTH, WIDTH), Checkpointed(Switch(WIDTH, WIDTH), reentrant))
        for _ in range(2):
            step_of(model, model(rows()))

    assert [place["role"] for place in inputs_of(run(work, "auto"))] == ["delicate"]


def again(function, *inputs):
    return checkpoint(function, *inputs, use_reentrant=False)


def routed(layer, x):
    (chosen,) = torch.where(layer(x).argmax(1) < WIDTH // 2)
    return x.index_add(0, chosen, layer(x[chosen]))


def beside_a_shared_expert(layer, x):
    return again(routed, layer, x) + layer(layer(x).tanh())


def in_the_second_of_two_streams(layer, x):
    smooth = x.tanh()
    for _ in range(2):
        smooth, x = again(lambda a, b: (layer(a), routed(layer, b)), smooth, x)
    return smooth + x


def a_division_by_a_difference(layer, x):
    return again(lambda p: 1 / (1.001 - p), (8 * x).sigmoid() * 1)


def a_learnt_bias_with_a_mask(layer, x):
    mask = torch.full((WIDTH, WIDTH), -1e4).triu(1).repeat(len(x) // WIDTH, 1)
    return again(lambda bias: layer(bias.softmax(-1)), x + mask)


@pytest.mark.parametrize(
    ("use", "role"),
    [
        (beside_a_shared_expert, "delicate"),
        (in_the_second_of_two_streams, "delicate"),
        (a_division_by_a_difference, "delicate"),
        (a_learnt_bias_with_a_mask, "checkpoint"),
        (lambda layer, x: again(nn.Sequential(layer, nn.SiLU(inplace=True)), x), "checkpoint"),
        (
            lambda layer, x: again(lambda x: x * (x.square().mean(1, True) + 1e-6).rsqrt() + 1, x),
            "checkpoint",
        ),
        (lambda layer, x: again(layer, 2 * x) + layer(layer(x).relu()), "checkpoint"),
    ],
)
def test_a_region_is_judged_by_all_of_its_nodes(use, role):
    def work():
        first, layer = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        return step_of(first, use(layer, first(rows(4096))))

    outcome = run(work, {"rules": [{"match": {"op": "[!C]*"}, "use": "exact"}]})
    assert {place["role"] for place in inputs_of(outcome)} == {role}
    assert relative_error(outcome.value, run(work).value) < 0.01
