"""Tensors that are computed again give plain PyTorch's gradient, or its error, whatever the script does."""

import copy

import pytest
import torch
import torch.nn.functional as F
from harness import as_bytes, comet_runtime, relative_error, run
from models import WIDTH, energy, gradients, noise, rows, token_loss, train, transformer
from torch import nn
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.skipif(
    torch.__version__ < "2.10", reason="its nodes show too little for some recipes"
)

STEPS = 6
LATE = 4  # A step in which no recipe is proved on its whole tensor, under `auto`.


def root_mean_square_norm(x, scale):
    wide = x.float()
    return scale * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def written_out_gelu(x, _):
    return 0.5 * x * (1.0 + torch.tanh(0.7978845608 * (x + 0.044715 * torch.pow(x, 3.0))))


def gated(x, _):
    gate, value = x.repeat(1, 2).chunk(2, 1)
    return F.silu(gate) * value


def rotary(x, scale):
    heads = F.layer_norm(x.view(-1, 4, 32), [32], scale[:32]).transpose(0, 1)
    angles = torch.arange(len(x))[:, None] * 0.9 ** torch.arange(32)
    turned = torch.cat((-heads[..., 16:], heads[..., :16]), -1)
    return (heads * angles.cos() + turned * angles.sin()).transpose(0, 1).reshape(-1, WIDTH)


FORMULAS = {
    "gelu": lambda x, _: F.gelu(x, approximate="tanh"),
    "layer_norm": lambda x, scale: F.layer_norm(x, [WIDTH], scale, scale / 2, 1e-6),
    "group_norm": lambda x, scale: F.silu(F.group_norm(x.view(-1, WIDTH, 8), 4, scale)).view(-1, WIDTH),
    "root_mean_square_norm": root_mean_square_norm,
    "written_out_gelu": written_out_gelu,
    "gated": gated,
    "rotary": rotary,
    "softmax_with_dropout": lambda x, _: F.dropout(x.softmax(-1), 0.1),
    "fused_dropout": lambda x, _: torch.native_dropout(F.gelu(x), 0.1, True)[0],
}


class Sandwich(nn.Module):
    def __init__(self, formula):
        super().__init__()
        self.first, self.last = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.scale, self.formula = nn.Parameter(torch.rand(WIDTH) + 0.5), formula

    def forward(self, x):
        return self.last(self.formula(self.first(x), self.scale))


def steps_of(model, forward=lambda model, _: energy(model(rows())), before_backward=lambda *_: None):
    """The gradients of each step, or the start of its error."""
    found = []
    for step in range(STEPS):
        model.zero_grad()
        loss = forward(model, step)
        before_backward(model, step)
        try:
            loss.backward()
            found.append(gradients(model))
        except RuntimeError as error:
            found.append(str(error).partition(":")[0])
    return found


def recomputed_bytes(outcome):
    return [step["recomputed_bytes"] for step in outcome.of("step")]


def assert_as_plain(work, policy):
    ours, plain = run(work, policy), run(work)
    for seen, exact in zip(ours.value, plain.value):
        if isinstance(exact, str):
            assert seen == exact
        elif policy == "lossless":
            assert as_bytes(seen) == as_bytes(exact)
        else:
            assert relative_error(seen, exact) < 0.1
    return ours


@pytest.mark.parametrize("policy", ["lossless", "auto"])
@pytest.mark.parametrize("name", FORMULAS)
def test_a_cheap_formula_is_computed_again(name, policy):
    outcome = assert_as_plain(lambda: steps_of(Sandwich(FORMULAS[name])), policy)
    assert min(recomputed_bytes(outcome)) >= rows().nbytes
    (read_by_layer,) = (place for place in outcome.places if place["module"] == "last")
    assert read_by_layer["encoding"] == "recomputed"
    assert read_by_layer["stored_bytes"] < read_by_layer["saved_bytes"] / 50


def in_bfloat16(model, _):
    with torch.autocast("cpu"):
        return energy(model(rows()))


@pytest.mark.parametrize("policy", ["lossless", "auto"])
@pytest.mark.parametrize("name", ["root_mean_square_norm", "written_out_gelu", "layer_norm"])
def test_under_autocast(name, policy):
    outcome = assert_as_plain(lambda: steps_of(Sandwich(FORMULAS[name]), in_bfloat16), policy)
    assert min(recomputed_bytes(outcome)) >= rows().nbytes / 2


def scale_under_no_grad(x, is_on):
    hidden = F.silu(x)
    with torch.no_grad():
        hidden.mul_(3 if is_on else 1)
    return hidden * 2


def write_result(x, is_on):
    hidden = F.silu(x)
    hidden.data[:, : 32 * is_on] = 5
    return hidden


def write_source(x, is_on):
    hidden = F.silu(x)
    x.data.mul_(-1 if is_on else 1)
    return hidden


def change_added_constant(x, is_on):
    return x.tanh() + (4.0 if is_on else 1.0)


def change_factor(x, is_on):
    return F.gelu(x) * (4.0 if is_on else 0.5)


@pytest.mark.parametrize("policy", ["lossless", "auto"])
@pytest.mark.parametrize("start", [0, LATE])
@pytest.mark.parametrize(
    "formula", [scale_under_no_grad, write_result, write_source, change_added_constant, change_factor]
)
def test_a_recipe_that_is_wrong_or_turns_wrong_is_not_used(formula, start, policy):
    def forward(model, step):
        model.formula = lambda x, _: formula(x, step >= start)
        return energy(model(rows()))

    outcome = assert_as_plain(lambda: steps_of(Sandwich(None), forward), policy)
    assert all(recomputed_bytes(outcome)[:start])


@pytest.mark.parametrize("policy", ["lossless", "auto"])
def test_a_write_after_the_save_is_seen_as_in_plain_pytorch(policy):
    def forward(model, step):
        hidden = F.silu(model.first(rows()))
        loss = energy(model.last(hidden))
        hidden.data.mul_(3 if step >= LATE else 1)
        return loss

    assert all(recomputed_bytes(assert_as_plain(lambda: steps_of(Sandwich(None), forward), policy))[:LATE])


@pytest.mark.parametrize("through_data", [False, True])
def test_a_norms_weight_that_changes_before_backward(through_data):
    def change(model, step):
        if step == LATE:
            with torch.no_grad():
                (model.scale.data if through_data else model.scale).mul_(2)

    def work():
        return steps_of(Sandwich(root_mean_square_norm), before_backward=change)

    assert isinstance(assert_as_plain(work, "lossless").value[LATE], str) != through_data


def wide_layers():
    return nn.Sequential(nn.Linear(WIDTH, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 4))


COPY_BYTES = 2 * 512 * 512


def with_more_work(model, step):
    """Autocast holds its copies until its block ends, so it is a later save that finds them idle."""
    loss = in_bfloat16(model, step)
    return loss + sum(energy(rows(requires_grad=True) + 1) for _ in range(4))


@pytest.mark.parametrize("is_frozen", [False, True])
def test_autocasts_copy_of_a_weight_is_not_kept(is_frozen):
    def work():
        model = wide_layers()
        model[2].requires_grad_(not is_frozen)
        return steps_of(model, in_bfloat16)

    # A weight must first be seen to last until backward.
    assert recomputed_bytes(assert_as_plain(work, "lossless")) == [0] + [COPY_BYTES] * (STEPS - 1)


def by_hand(model, _):
    with torch.no_grad():
        model[2].weight.mul_(1.5)


def through_data(model, _):
    model[2].weight.data.mul_(1.5)


def by_a_late_optimizer(model, step):
    if step == LATE:
        model[2].weight.grad = torch.ones(512, 512)
        torch.optim.SGD([model[2].weight], 0.01).step()


@pytest.mark.parametrize("change", [by_hand, through_data, by_a_late_optimizer])
def test_a_weight_that_changes_before_backward_leaves_its_copy_as_it_was(change):
    assert_as_plain(lambda: steps_of(wide_layers(), with_more_work, change), "lossless")


@pytest.mark.parametrize("change", [by_hand, through_data])
def test_a_weight_that_changes_unforeseen_raises_and_names_the_remedy(change):
    def work():
        model = wide_layers()
        steps_of(model, in_bfloat16)
        loss = with_more_work(model, 0)
        change(model, 0)
        with pytest.raises(RuntimeError, match=r"modified by an inplace operation.*recompute: none"):
            loss.backward()

    run(work, "auto")


def test_a_dequantised_weight_is_made_again():
    class Quantised(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("codes", torch.randint(-127, 128, (512, 512), dtype=torch.int8))
            self.register_buffer("scales", torch.rand(512, 1) / 1000)

        def forward(self, x):
            return F.linear(x, self.codes.float() * self.scales)

    def work():
        model = wide_layers()
        model[2] = Quantised()
        return steps_of(model)

    assert recomputed_bytes(assert_as_plain(work, "lossless")) == [0] + [2 * COPY_BYTES] * (STEPS - 1)


def test_a_snapshot_of_a_buffer_is_kept():
    class Queue(nn.Linear):
        def forward(self, x):
            loss = energy(super().forward(x) @ self.keys.clone())
            self.keys.data.normal_()
            return loss

    def work():
        model = Queue(WIDTH, WIDTH)
        model.register_buffer("keys", torch.randn(WIDTH, 512))
        return steps_of(model)

    assert not any(recomputed_bytes(assert_as_plain(work, "lossless")))


@pytest.mark.parametrize(
    "link", [lambda x: 3.2 * x * (1 - x), lambda x: 1.5 * x * x.sigmoid()], ids=["map", "swish"]
)
def test_a_long_loop_does_not_become_one_chain_of_recipes(link):
    def loop(x, _):
        x = x.sigmoid()
        for _ in range(12):
            x = link(x)
        return x

    outcome = run(steps_of, "auto", Sandwich(loop))
    last = outcome.of("step")[-1]
    assert 0 < last["recomputed_bytes"] < 0.85 * last["saved_bytes"]


def test_a_source_that_the_script_keeps_holds_nothing_up():
    def work():
        model, kept = nn.Sequential(*(Sandwich(None) for _ in range(40))), []
        for block in model:
            block.formula = lambda x, _: (kept.append(x), F.gelu(x))[1]
        loss = energy(model(rows(256)))
        return comet_runtime.stats()["tensors_stored"], loss.item()

    assert run(work, "auto").value[0] > 20


def test_a_recipe_that_would_magnify_its_sources_error_is_not_used():
    outcome = run(steps_of, "auto", Sandwich(lambda x, _: (x + 30).square() - 900))
    assert not any(recomputed_bytes(outcome))


def test_retained_graphs_and_second_derivatives_keep_their_bits():
    def forward(model, _):
        x = rows(requires_grad=True)
        loss = energy(model(x))
        loss.backward(retain_graph=True)
        return loss + energy(torch.autograd.grad(loss, x, create_graph=True)[0])

    assert any(recomputed_bytes(assert_as_plain(lambda: steps_of(Sandwich(gated), forward), "lossless")))


@pytest.mark.parametrize("reentrant", [False, True])
def test_beside_a_checkpoint_and_on_what_it_returns(reentrant):
    def forward(model, _):
        hidden = checkpoint(lambda x: F.gelu(model[0](x)), rows(requires_grad=True), use_reentrant=reentrant)
        return energy(model[1](hidden))

    def work():
        return steps_of(nn.Sequential(Sandwich(gated), Sandwich(gated)), forward)

    assert all(recomputed_bytes(assert_as_plain(work, "lossless")))


@pytest.mark.parametrize(
    "policy",
    [
        {"recompute": "none"},
        {"method": "fixed"},
        {"memory_budget": "1GiB"},
        {"rules": [{"match": {"module": "last"}, "use": "exact"}]},
    ],
)
def test_what_turns_it_off(policy):
    assert not any(recomputed_bytes(run(steps_of, policy, Sandwich(FORMULAS["gelu"]))))


def test_a_sample_counts_a_sources_error_in_all_that_is_computed_from_it():
    def work(model):
        train(model, token_loss, 22)
        return noise(model, token_loss)

    torch.manual_seed(0)
    model = transformer(3)
    derived, stored = (run(work, {"recompute": each}, copy.deepcopy(model)) for each in ("auto", "none"))
    assert 0.004 < derived.value < 0.03
    assert derived.ratio > 1.25 * stored.ratio
