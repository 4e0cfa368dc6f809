"""The example's own binary, on the simulated driver, runtime, cuDNN and CUPTI."""

import functools
import gzip
import json
import re
import statistics

import pytest
from cudnn_support import BUILD, DATA, run

MODES = ("legacy", "backend")


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    if not DATA.is_dir():
        pytest.skip("dataset-fashion-mnist is not installed")
    folder = tmp_path_factory.mktemp("data")
    for name, header, size in (("train-images-idx3-ubyte", 16, 784), ("train-labels-idx1-ubyte", 8, 1)):
        with gzip.open(DATA / f"{name}.gz") as file:
            (folder / name).write_bytes(file.read(header + 100 * size))

    @functools.cache
    def train(mode, policy=None, steps=20, layers=16, batch=4, **options):
        sizes = (f"steps={steps}", f"layers={layers}", f"batch={batch}", "channels=4")
        return run(
            BUILD / "examples/cudnn/cudnn_train", folder, *mode.split(), *sizes, policy=policy, **options
        )

    return train


@pytest.mark.parametrize("mode", MODES)
def test_lossless_gives_identical_weights(train, mode):
    tapped = train(mode, "method: lossless", layers=6)
    assert tapped.results() == train(mode, layers=6).results()
    assert tapped.stored >= 5 * 18
    assert len(tapped.of_kind("step")) == 20
    assert "warning" not in tapped.log


@pytest.mark.parametrize("mode", MODES)
def test_auto_keeps_the_loss_and_lowers_the_peak(train, mode):
    plain, tapped = train(mode), train(mode, "method: auto")
    assert tapped.results() != plain.results()
    losses = [statistics.mean(each.numbers("loss")[-5:]) for each in (plain, tapped)]
    assert losses[1] == pytest.approx(losses[0], rel=0.02)
    peaks = [max(each.numbers("simulated_peak")) for each in (plain, tapped)]
    assert peaks[0] / peaks[1] >= 2.5
    assert "warning" not in tapped.log


@pytest.mark.parametrize("mode", MODES)
def test_with_a_relu_kernel_of_its_own_it_peaks_at_half_of_plain(train, mode):
    plain, tapped, exact = (
        train(f"{mode} own_relu", each, steps=6) for each in (None, "", "method: lossless")
    )
    assert plain.results() == train(mode, steps=6).results() == exact.results()
    assert tapped.peak <= plain.peak / 2
    assert tapped.numbers("loss") == pytest.approx(plain.numbers("loss"), rel=0.02)
    assert "warning" not in tapped.log


def test_a_rule_lets_a_kernel_read_lossy_values_with_their_signs(train):
    rule = "rules: [{match: {op: rectify_backward}, use: {relative_bound: 0.125}}]"
    plain, unruled, ruled = (train("legacy own_relu", each, steps=6, layers=4) for each in (None, "", rule))
    assert {kernel for place in unruled.places() for kernel in place.get("kernels", ())} == {
        "rectify_backward"
    }
    assert not any("kernels" in place for place in ruled.places())
    assert ruled.of_kind("step")[-1]["stored_bytes"] < 0.75 * unruled.of_kind("step")[-1]["stored_bytes"]
    assert ruled.numbers("loss") == pytest.approx(plain.numbers("loss"), rel=0.002)


@pytest.mark.parametrize(
    "policy", ["", "offload: none", "method: lossless\nmin_ratio: 0", "memory_budget: 1MiB"]
)
@pytest.mark.parametrize(("mode", "layers"), [("legacy own_relu", 1), ("backend", 2), ("legacy", 4)])
def test_it_never_peaks_over_2_percent_above_plain(train, mode, layers, policy):
    plain, tapped = (train(mode, each, steps=6, layers=layers) for each in (None, policy))
    assert tapped.peak <= 1.02 * plain.peak


def test_auto_learns_as_much_where_the_loss_falls(train):
    """The deep network's loss hardly moves in 20 steps. Here five batches are learnt over and over."""

    def fall(policy):
        losses = train("legacy", policy, steps=30, layers=2, batch=20).numbers("loss")
        return statistics.mean(losses[:5]) - statistics.mean(losses[-5:])

    assert fall(None) > 0.05
    assert fall("method: auto") == pytest.approx(fall(None), rel=0.02)


@pytest.mark.parametrize("mode", MODES)
def test_a_cap_that_fails_the_first_step_is_met(train, mode):
    plain = train(mode, steps=5)
    cap = int(max(plain.numbers("simulated_peak")) / 2.5)
    failed = train(mode, steps=5, status=1, SIMULATED_CAPACITY=cap)
    assert "out of memory" in failed.log and not failed.numbers("loss")
    exact = train(mode, "method: lossless", steps=5, SIMULATED_CAPACITY=cap)
    assert exact.results() == plain.results()
    tighter = train(mode, "method: lossless", steps=5, SIMULATED_CAPACITY=cap // 2)
    assert tighter.results() == plain.results() and "the device is full" in tighter.log
    lossy = train(mode, "method: auto", steps=5, SIMULATED_CAPACITY=cap)
    assert lossy.numbers("loss") == pytest.approx(plain.numbers("loss"), rel=0.02)
    assert lossy.of_kind("step")[-1]["saved_bytes"] > 5 * lossy.of_kind("step")[-1]["stored_bytes"]


def test_a_cap_that_nothing_can_meet_is_the_programs_own_error(train):
    assert "cudnn_train: " in train("legacy", "", steps=5, status=1, SIMULATED_CAPACITY=150_000).log


@pytest.mark.parametrize(("method", "mode"), [("comet", "backend"), ("acgc", "legacy"), ("gist", "legacy")])
def test_each_published_method_works(train, method, mode):
    tapped = train(mode, f"method: {method}", steps=6, layers=4)
    assert tapped.numbers("loss") == pytest.approx(train(mode, steps=6, layers=4).numbers("loss"), rel=0.02)
    assert "warning" not in tapped.log
    places = [place for event in tapped.events for place in event.get("places", ())]
    if method == "gist":
        assert "fp16" in {place["encoding"] for place in places}
    else:  # Until gradients have been sampled, bounds are relative.
        assert tapped.of_kind("sample")
        assert any(place.get("absolute_bound") for place in places)


def test_a_rule_names_a_layer(train):
    rules = "rules:\n  - match: {op: BatchNorm}\n    use: uncompressed"
    ruled, usual = (train("legacy", policy, steps=4, layers=4).stored for policy in (rules, ""))
    assert 0 < ruled < usual


def test_cupti_counts_the_launches_that_the_hooks_saw_and_finds_the_period(train):
    log = train("legacy", "method: lossless", steps=5, layers=4, LIBCOMET_LOG="debug").log
    seen, counted, period = map(int, re.search(r"launches: (\d+) seen, (\d+) .* of (\d+)", log).groups())
    # A layer has three kernels forward, four backward and three updates; the first has no input gradient.
    assert period == 4 * 10 - 1 + 6
    assert seen == counted >= 3 * period


def test_without_cupti_it_learns_the_same(train):
    refused = train("legacy", "", steps=4, layers=4, SIMULATED_CUPTI_BUSY=1, LIBCOMET_LOG="debug")
    assert "not audited" in refused.log
    assert refused.stored > 0
    assert refused.results() == train("legacy", "", steps=4, layers=4).results()


@pytest.mark.parametrize("policy", ["tap: torch", "method: off"])
def test_when_it_is_off_even_the_memory_is_as_before(train, policy):
    plain, tapped = (train("backend", each, steps=4, layers=4) for each in (None, policy))
    assert tapped.results() == plain.results()
    assert tapped.numbers("simulated_peak") == plain.numbers("simulated_peak")
    assert not tapped.events


@pytest.mark.parametrize("mode", MODES)
def test_observe_changes_nothing_and_estimates_what_auto_stores(train, mode):
    plain, observed, auto = (train(mode, each, steps=4, layers=4) for each in (None, "method: observe", ""))
    assert observed.results() == plain.results() and observed.stored == 0
    estimated, real = (each.of_kind("step")[-1] for each in (observed, auto))
    assert estimated["stored_bytes"] == estimated["saved_bytes"] == real["saved_bytes"]
    assert estimated["estimated_bytes"] == pytest.approx(real["stored_bytes"], rel=0.05)
    assert "warning" not in observed.log


@pytest.mark.parametrize("mode", MODES)
def test_memory_budget_stores_no_more_than_it_must(train, mode):
    plain, free, ample, tight = (
        train(mode, each, steps=5, layers=6)
        for each in (None, "", "memory_budget: 1MiB", "memory_budget: 320KiB")
    )
    assert "within_budget" in ample.of_kind("step")[-1]["uncompressed"]
    assert ample.stored == 0 and ample.results() == plain.results()
    for step in tight.of_kind("step")[2:]:
        assert 0.8 * 320 * 1024 < step["stored_bytes"] <= 320 * 1024 < step["saved_bytes"]
    assert tight.numbers("loss") == pytest.approx(plain.numbers("loss"), rel=0.02)
    peaks = [max(each.numbers("simulated_peak")[2:]) for each in (free, tight, ample)]
    assert peaks[0] < peaks[1] < peaks[2]
    assert "warning" not in tight.log


def test_the_report_names_each_operation_and_shape_and_accounts_for_every_byte(train):
    done = train("legacy", "", steps=4, layers=4)
    maps, small = 4 * 4 * 28 * 28 * 4, (4 * 28 * 28 + 4 * 4) * 4
    step = done.of_kind("step")[-1]
    # Each layer saves two maps. The images and the pooled values are small.
    assert step["saved_bytes"] == 2 * 4 * maps + small == sum(each["saved_bytes"] for each in done.places())
    assert step["uncompressed"] == {"small": small, "short_lived": maps}
    first = next(each for each in done.places() if each["module"] == "activation.1")
    assert (first["op"], first["source"], first["shape"]) == (
        "BatchNorm",
        "BatchNorm 4x4x28x28",
        [4, 4, 28, 28],
    )
    text = " ".join(done.cometctl().split())
    assert "backward needs it too soon" in text and "doctor" not in text and "torch" not in text


@pytest.mark.parametrize(
    ("steps", "options", "source"),
    [(2, {}, "cupti"), (4, {}, "hooks"), (2, {"SIMULATED_CUPTI_BUSY": 1}, "hooks")],
)
def test_the_trace_has_the_kernels_in_order(train, steps, options, source):
    events = json.loads(train("legacy", "", steps=steps, layers=4, **options).cometctl("--trace", "-"))[
        "traceEvents"
    ]
    kernels = [event for event in events if event.get("cat") == "kernel"]
    forward = ["convolve", "normalise", "gate"] * 4 + ["pool", "convolve"]
    assert [each["name"] for each in kernels[:15]] == [*forward, "convolve_filter"] and len(kernels) == 45
    backward = next(event["ts"] for event in events if event["name"] == "backward")
    assert kernels[0]["ts"] >= 0 and kernels[13]["ts"] <= backward <= kernels[14]["ts"]
    assert any(f"from {source}; period 45" in event.get("args", {}).get("name", "") for event in events)


def test_a_bad_policy_stops_it_before_training(train):
    done = train("legacy", "tap: cudaa", status=2)
    assert "policy.yaml:2" in done.log and "'cuda'" in done.log and not done.output
