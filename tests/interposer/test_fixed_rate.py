"""`format: fixed_rate`, as a script and its report see it."""

import pytest
import torch
import torch.nn.functional as F
from harness import as_bytes, run
from models import cnn, image_loss, mlp, rows, step_of, train

FIXED_RATE = {"format": "fixed_rate", "min_tensor_size": 4096}


def test_the_report_gives_each_places_width_and_that_sets_its_size():
    places = run(lambda: train(cnn(), image_loss, 4), {**FIXED_RATE, "recompute": "none"}).places
    bounded = [place for place in places if place["encoding"] == "fixed_rate" and place["saved_bytes"] > 1e5]
    assert len(bounded) >= 8
    for place in bounded:
        bits = 32 * place["stored_bytes"] / place["saved_bytes"]
        assert place["figures"]["width"] < bits < place["figures"]["width"] + 1


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("size", [(16, 16), (64, 2), (2, 64), (2, 2)])
def test_max_pooling_is_exact_in_every_layout(memory_format, size):
    def work():
        x = torch.randn(32, 32, *size).contiguous(memory_format=memory_format)
        x[0, 0] = -torch.inf
        F.max_pool2d(x.requires_grad_() + 0, 2).sum().backward()
        return as_bytes([x.grad])

    outcome = run(work, FIXED_RATE)
    assert "window_index" in {place["encoding"] for place in outcome.places}
    assert outcome.value == run(work).value


def test_booleans_take_a_bit_and_can_still_be_read_by_the_script():
    def work():
        x = rows(requires_grad=True)
        y = x.masked_fill(x > 0, 0)
        y.sum().backward(retain_graph=True)
        return torch.equal(y.grad_fn._saved_mask, x > 0), torch.equal(x.grad, (x <= 0).float())

    outcome = run(work, FIXED_RATE)
    assert outcome.value == (True, True)
    assert outcome.ratio > 6


@pytest.mark.parametrize(
    "policy", [{"method": "gist"}, {"method": "fixed", "fixed": {"absolute_bound": 0.01}}]
)
def test_what_has_no_fixed_rate_is_entropy_coded_with_one_warning(policy):
    def work():
        model = mlp()
        return as_bytes(step_of(model, model(rows())))

    outcome = run(work, {**policy, "format": "fixed_rate"}, may_warn=True)
    assert len(outcome.warnings) == 1 and "entropy format" in outcome.warnings[0]
    assert outcome.value == run(work, policy).value
