import pytest
import torch
from cases import CASES
from harness import STORE_EVERYTHING, as_bytes, relative_error, run


@pytest.mark.parametrize(("function", "raises", "stores"), CASES)
def test_the_result_is_that_of_plain_pytorch(function, raises, stores):
    policies = None, STORE_EVERYTHING, "auto", {"format": "fixed_rate"}
    plain, exact, *lossy = (run(function, policy, may_raise=True, may_warn=not stores) for policy in policies)
    for outcome in (plain, exact, *lossy):
        assert all("own saved-tensor hooks" in each for each in outcome.warnings), outcome.warnings
        assert outcome.error == raises, outcome.said
    assert exact.stored > 0 or not stores
    if raises:
        return
    assert as_bytes(exact.value) == as_bytes(plain.value)
    # Counts are compared exactly, and apart: they would hide the error of small gradients.
    for outcome in lossy:
        counts = [[each for each in one.value if each.dtype is torch.int64] for one in (outcome, plain)]
        values = [[each for each in one.value if each.dtype is not torch.int64] for one in (outcome, plain)]
        assert counts[0] == counts[1]
        assert relative_error(*values) < 0.2
