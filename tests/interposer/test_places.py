"""A place is learnt once, and known again however the script varies its step."""

import copy
import os
import sys

import pytest
from harness import comet_runtime, run
from models import WIDTH, energy, mlp, rows
from torch import nn

STEPS = 30


def unchanged(model, _step):
    return model(rows())


def changing_shapes(model, step):
    return model(rows(512 + step))


def skipped_layers(model, step):
    x = rows()
    for index, layer in enumerate(model):
        x = x if index // 2 == 1 and step % 2 else layer(x)
    return x


def copied(model, _step):
    return copy.deepcopy(model)(rows())


def copied_and_never_freed(model, _step, copies=[]):  # noqa: B006  They are to pile up.
    copies.append(copy.deepcopy(model))
    return copies[-1](rows())


def built_anew(model, _step):
    fresh = mlp(3, nn.GELU)
    fresh.load_state_dict(model.state_dict())
    return fresh(rows())


def wrapped_anew(model, _step):
    return nn.Sequential(*model, nn.GELU())(rows())


def stateless_modules_made_anew(model, _step):
    return nn.GELU()(model(rows()))


@pytest.mark.parametrize(
    "forward",
    [
        unchanged,
        changing_shapes,
        skipped_layers,
        copied,
        copied_and_never_freed,
        built_anew,
        wrapped_anew,
        stateless_modules_made_anew,
    ],
)
def test_no_place_is_new_after_the_first_steps_and_samples_thin_out(forward):
    def work():
        model, places = mlp(3, nn.GELU), []
        for step in range(STEPS):
            energy(forward(model, step)).backward()
            places.append(comet_runtime._native.bookkeeping()[2])
        return places

    outcome = run(work, "auto")
    assert outcome.value[4] == outcome.value[-1]
    assert len([event for event in outcome.of("sample") if event["step"] > STEPS // 3]) in (1, 2)
    assert outcome.ratio > 4


def test_two_live_models_of_one_structure_have_places_of_their_own():
    def work():
        first, second = mlp(), mlp()
        places = []
        for model in (first, second, first):
            energy(model(rows())).backward()
            places.append(comet_runtime._native.bookkeeping()[2])
        return places

    first, both, again = run(work, "auto").value
    assert first < both == again


def test_a_known_place_runs_at_most_one_python_function_of_ours_for_each_stored_tensor():
    def work(depth):
        model = nn.Sequential(*(each for _ in range(depth) for each in (nn.LayerNorm(WIDTH), nn.GELU())))
        ours, calls = os.path.dirname(comet_runtime.__file__), 0

        def count(frame, event, _):
            nonlocal calls
            calls += event == "call" and frame.f_code.co_filename.startswith(ours)

        for is_counted in (False, True):
            before = comet_runtime.stats()["tensors_stored"]
            sys.setprofile(count if is_counted else None)
            energy(model(rows(requires_grad=True))).backward()
            sys.setprofile(None)
        return calls, comet_runtime.stats()["tensors_stored"] - before

    policy = {"method": "fixed"}
    (few_calls, few), (many_calls, many) = (run(work, policy, depth).value for depth in (4, 24))
    assert many - few == 40
    assert many_calls - few_calls <= many - few
