"""The whole peak, the estimates and the advice, on reports whose right answers are known."""

from __future__ import annotations

import fnmatch

import pytest
import yaml
from cli_support import (
    EXIT,
    MIB,
    MODEL,
    THREE_PLACES,
    WHOLE_STEP,
    cometctl,
    detail,
    flat,
    memory,
    place,
    start,
    step,
    summary,
    write,
)

ADAM = {"optimizer": "AdamW", "optimizer_values": 50 * MIB, "float32_weight_bytes": 100 * MIB}
IMAGES = [place(1, "conv", 1000 * MIB, 100 * MIB, shape=[32, 8, 64, 64])]


def write_step(*events, peak=1000, header=None, places=IMAGES, **figures):
    totals = step(1, 1000 * MIB, 100 * MIB, peak_bytes=peak * MIB, **figures)
    write("a", start(**{"tap": "torch", **(header or {})}), totals, detail(1, places), *events, EXIT)


def promises():
    return {each["kind"]: each.get("peak_bytes", 0) / MIB for each in summary()["advice"]}


def test_the_table_starts_with_the_peak_and_its_parts_sum_to_it():
    write_step(*WHOLE_STEP, peak=1010)
    report = summary()
    parts = {name: size // MIB for name, size in report["peak_parts"].items() if size}
    assert parts == {**MODEL, "gradients": 100, "saved_stored": 80, "working": 220, "slack": 10}
    assert report["peak_moment"] == {"step": 1, "phase": "backward", "op": "Convolution", "module": "layer10"}
    body = flat(cometctl("report").stdout.split("\n\n")[1])
    assert body.startswith(
        "Peak memory 1010 MiB, in step 1's backward pass, at Convolution in layer10 weights 100 MiB"
    )


def test_a_gpus_parts_stand_apart_from_the_hosts_peak():
    write_step(*({**each, "on_device": True} for each in WHOLE_STEP), peak=7, device_peak_bytes=700 * MIB)
    report = summary()
    assert report["peak_parts"] == {"rest": report["peak_bytes"]} == {"rest": 7 * MIB}
    assert sum(report["device_peak_parts"].values()) == 1000 * MIB
    (offload,) = (each for each in report["advice"] if each["kind"] == "offload")
    assert yaml.safe_load(offload["policy"]) == {"offload": "always"}


def test_a_part_of_a_later_version_counts_toward_the_rest():
    write_step(
        {**memory(1, "forward"), "parts": ["weights", "new", "rest"], "course": [[0, 0, 1, 2, 4]]}, peak=0
    )
    assert {name: size for name, size in summary()["peak_parts"].items() if size} == {"weights": 1, "rest": 6}


def test_the_highest_of_many_steps_is_the_one_shown():
    write_step(*(memory(n, "backward", {"working": 1000 if n == 3 else n}) for n in range(1, 40)))
    assert summary()["peak_moment"]["step"] == 3


def test_advice_has_figures_and_the_largest_saving_comes_first():
    write_step(*({**each, **ADAM} for each in WHOLE_STEP))
    assert promises() == pytest.approx(
        {
            "bfloat16": 50 + 50 + 100 + 80 + 110 + 300,
            "micro_batch": 100 + 100 + 200 + 40 + 110 + 300,
            # In the optimizer, which unpacks the one weight's two states and copies its gradient.
            "8bit_optimizer": 800 - 200 + 50 * 65 / 64 + 3 * 100,
            "offload": 1000 - 80 + 100 / 32,
        }
    )
    advice = summary()["advice"]
    assert [each["kind"] for each in advice] == ["bfloat16", "micro_batch", "offload", "8bit_optimizer"]
    assert all(each["saving_bytes"] + each["peak_bytes"] == 1000 * MIB and each["time"] for each in advice)
    text = flat(cometctl("report").stdout)
    assert "Saves 150 MiB (15%), for a peak of 850 MiB; about the same time" in text
    assert "Weights, gradients and optimizer state are 40%, and no policy shrinks those" in text


@pytest.mark.parametrize(("in_backward", "expected"), [(100, 800), (269, 969), (271, None)])
def test_a_saving_ends_where_another_moment_becomes_the_peak_and_none_is_under_three_percent(
    in_backward, expected
):
    model = {**MODEL, "gradients": 200, "rest": 200}
    write_step(
        memory(1, "backward", {**model, "working": in_backward}),
        memory(1, "optimizer", {**model, "working": 300}, **ADAM),
    )
    assert promises().get("fused_optimizer") == expected


@pytest.mark.parametrize(("on_device", "expected"), [(True, 1000 - 200 + 50 * 65 / 64), (False, None)])
def test_on_the_host_an_8_bit_optimizer_is_no_help_where_one_weight_is_most_of_the_model(on_device, expected):
    whole = {**MODEL, "gradients": 100, "working": 300}
    phases = memory(1, "backward", MODEL, whole), memory(1, "optimizer", whole)
    write_step(*({**each, **ADAM, "on_device": on_device} for each in phases))
    assert promises().get("8bit_optimizer") == expected


def test_a_fused_optimizer_is_no_help_to_an_evaluation():
    model = {**MODEL, "gradients": 200, "rest": 100}
    write_step(
        memory(1, "optimizer", {**model, "working": 50}),
        memory(2, "optimizer", {**model, "working": 400}, **ADAM),
    )
    assert "fused_optimizer" not in promises()
    assert promises()["between_steps"] == 650


@pytest.mark.parametrize(
    ("world_size", "sharded", "expected"), [(4, False, 700), (4, True, None), (1, False, None)]
)
def test_sharding_is_for_ranks_that_each_hold_the_whole_model(world_size, sharded, expected):
    write_step(*({**each, "sharded": sharded} for each in WHOLE_STEP), header={"world_size": world_size})
    assert promises().get("sharding") == expected


def test_under_a_limit_with_room_only_lifting_it_lowers_the_peak():
    write_step(*({**each, **ADAM} for each in WHOLE_STEP), uncompressed={"within_budget": 90 * MIB})
    (advice,) = summary()["advice"]
    assert advice["kind"] == "within_budget"
    cometctl("policy", "check", "/dev/stdin", input=advice["policy"])


def test_a_peak_from_before_training_is_not_blamed_on_training():
    write_step(
        *({**each, **ADAM, "peak_before_training_bytes": 1500 * MIB} for each in WHOLE_STEP), peak=1500
    )
    assert promises() == {"loading": 1000}
    assert sum(summary()["peak_parts"].values()) == 1500 * MIB
    assert "before training. Training's own is in step 1's backward pass" in flat(cometctl("report").stdout)


def test_with_nothing_worth_changing_the_advice_says_so():
    write_step(memory(1, "backward", {"rest": 990, "saved_stored": 10}))
    assert [each["text"] for each in summary()["advice"]] == [
        "No change that libcomet knows of would lower the peak by 3.0%."
    ]


def test_the_estimates_of_other_runs():
    write_step(*WHOLE_STEP)
    estimates = summary("--memory", "1600MiB")["what_if"]
    assert estimates["without_libcomet_bytes"] == (700 + 800 + 220) * MIB
    assert estimates["least_limit_bytes"] == pytest.approx(1040 * MIB)
    assert estimates["least_limit_with_offload_dir_bytes"] == pytest.approx(1.04 * (920 + 100 / 32) * MIB)
    assert estimates["largest_batch"] == {"factor": pytest.approx(900 / 300, rel=0.002), "size": 95}
    assert estimates["largest_batch_without_libcomet"]["size"] == int(32 * 900 / 1020)
    assert summary()["what_if"]["memory_bytes"] == 2 * summary("--memory", "50%")["what_if"]["memory_bytes"]
    assert "none fits" in cometctl("report", "--memory", "650MiB").stdout
    assert "--memory" in cometctl("report", "--memory", "lots", status=1).stderr


def test_a_batch_whose_size_is_unknown_is_given_as_a_multiple():
    write_step(*WHOLE_STEP, places=THREE_PLACES)
    assert "3 times this run's" in cometctl("report", "--memory", "1601MiB").stdout


@pytest.mark.parametrize(
    ("modules", "rows"),
    [
        ([f"layers.{n}.mlp" for n in range(12)], {"layers.*.mlp": 12}),
        (["a.0.b.1", "a.1.b.1", "head"], {"a.*.b.1": 2, "head": 1}),
        # A star would match the third too.
        (["a.0.conv", "a.1.conv", "a.2.inner.conv"], {"a.[0-9].conv": 2, "a.2.inner.conv": 1}),
        (["a[x].0.b", "a[x].1.b"], {"a[x].0.b": 1, "a[x].1.b": 1}),
    ],
)
def test_repeated_layers_are_one_row_whose_name_matches_them_alone(modules, rows):
    write_step(places=[place(n, name, 4 * MIB, MIB) for n, name in enumerate(modules)])
    layers = summary()["layers"]
    assert {row["module"]: row["places"] for row in layers} == rows
    for row in layers:
        assert row["stored_bytes"] == row["places"] * MIB
        assert row["places"] == 1 or len(fnmatch.filter(modules, row["module"])) == row["places"]
    assert all(f" {name} " in cometctl("report").stdout for name in rows)
    assert all(f" {name} " in cometctl("report", "--each-layer").stdout for name in modules)


def test_the_unlike_members_of_a_sequence_keep_their_rows():
    write_step(places=[place(n, f"features.{n}", n * MIB, MIB) for n in (2, 4)])
    assert len(summary()["layers"]) == 2
