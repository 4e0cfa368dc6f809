"""A tensor that leaves the range of its place's last sample is stored tightly, and sampled at once."""

import pytest
import torch.nn.functional as F
from harness import run
from late_changes import (
    CHANGE,
    KINDS,
    POLICY,
    STEPS,
    errors_of,
    growing_logits,
    offset_before_a_norm,
    out_of_range_steps,
    outlier_in_a_feature_map,
)


@pytest.mark.parametrize("format", ["entropy", "fixed_rate"])
@pytest.mark.parametrize("kind", KINDS)
def test_no_gradient_goes_wild(kind, format):
    outcome = run(errors_of, {**POLICY, "format": format}, kind)
    assert max(outcome.value) < 0.3
    assert out_of_range_steps(outcome)[0] == CHANGE
    assert len(out_of_range_steps(outcome)) <= 2


@pytest.mark.parametrize(("kind", "field"), [(offset_before_a_norm, "input"), (growing_logits, "query")])
def test_the_checks_of_a_first_tensor_run_again(kind, field):
    def roles(is_changed):
        places = run(errors_of, POLICY, kind, is_changed).places
        return {place["role"] for place in places if place["field"] == field}

    stricter = {"unknown", "delicate"}
    assert roles(lambda step: step >= CHANGE) & stricter
    assert not roles(lambda step: False) & stricter


def test_outliers_that_come_and_go_are_sampled_once():
    outcome = run(errors_of, POLICY, outlier_in_a_feature_map, lambda step: step >= CHANGE and step % 2 == 0)
    assert max(outcome.value) < 0.3
    assert out_of_range_steps(outcome)[-1] <= CHANGE + 1


def test_bounds_return_with_the_first_sample_after_a_passing_outlier():
    def ratio(is_changed):
        return run(errors_of, POLICY, outlier_in_a_feature_map, is_changed, STEPS + 4).of("step")[STEPS + 3]

    disturbed, calm = ratio(lambda step: step == CHANGE), ratio(lambda step: False)
    assert disturbed["stored_bytes"] < 1.2 * calm["stored_bytes"]


def test_heavy_tails_alone_cause_no_sample():
    def gated(z, _):
        return F.silu(z) * z.flip(-1) * z.flip(-2)

    assert out_of_range_steps(run(errors_of, POLICY, gated, lambda step: False, 100)) == []
