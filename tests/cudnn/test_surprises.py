"""What a program may do once the tap has learnt its order: see scenarios.cpp. All of it is simulated."""

import math
import os
import zlib

import pytest
from cudnn_support import BUILD, run

EXACT = "method: lossless\nmin_ratio: 0"
MODES = ("legacy", "backend")


def scenario(name, mode, policy=None, **options):
    seed = zlib.crc32(f"{name} {mode}".encode())
    return run(
        BUILD / "tests/cudnn/cudnn_scenarios", name, mode, policy=policy, SIMULATED_SEED=seed, **options
    )


def values(done):
    return [
        float(each)
        for line in done.output.splitlines()
        if line.startswith("values")
        for each in line.split()[1:]
    ]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "name",
    [
        "validates",
        "changes_batch",
        "copies_once",
        "interior_pointer",
        "other_stream",
        "frees",
        "clears",
        "allocates_in_order",
        "two_threads",
        "multiplies_once",
        "own_kernel",
        "finds_algorithm",
        "loads_library",
    ],
)
def test_no_value_changes(name, mode):
    tapped = scenario(name, mode, EXACT)
    assert tapped.results() == scenario(name, mode).results()
    assert tapped.stored > 10
    assert "warning" not in tapped.log
    assert tapped.peak <= 1.02 * scenario(name, mode).peak


def test_a_transposed_convolution_adds_no_step():
    tapped = scenario("transposed", "legacy", EXACT, LIBCOMET_LOG="debug")
    assert tapped.results() == scenario("transposed", "legacy").results()
    assert len(tapped.of_kind("step")) == 8 and tapped.stored > 10


def test_running_out_of_memory_does_not_stop_the_tap():
    plain, tapped = (
        scenario("runs_out", "legacy", each, SIMULATED_CAPACITY=600_000) for each in (None, EXACT)
    )
    assert "no room" in plain.output and tapped.results() == plain.results()
    assert {event["topic"] for event in tapped.of_kind("warning")} == {"pressure"}
    assert tapped.of_kind("step")[-1]["stored_bytes"] < 0.9 * tapped.of_kind("step")[-1]["saved_bytes"]


def test_it_makes_room_for_an_allocation_from_a_pool():
    runs = (
        scenario("allocates_in_pool", "legacy", each, SIMULATED_CAPACITY=330_000) for each in (None, EXACT)
    )
    assert [each.numbers("status") for each in runs] == [[2], [0]]


def test_a_constructor_may_call_it_while_another_thread_trains():
    assert scenario("loads_meanwhile", "legacy", EXACT).results() == scenario("nothing", "legacy").results()


@pytest.mark.parametrize("policy", ["method: observe", f"{EXACT}\nmemory_budget: 100KiB"])
@pytest.mark.parametrize(
    ("name", "mode"), [("validates", "legacy"), ("changes_batch", "backend"), ("two_threads", "legacy")]
)
def test_no_value_changes_when_it_observes_or_has_a_budget(name, mode, policy):
    tapped = scenario(name, mode, policy)
    assert tapped.results() == scenario(name, mode).results()
    assert tapped.of_kind("step")[-1]["saved_bytes"] > 0
    assert {event["topic"] for event in tapped.of_kind("warning")} <= {"memory_budget"}


def test_a_buffer_whose_address_is_uploaded_stays_in_place():
    # With CUPTI, the launch that stands for a use of the table would stop the tap.
    tapped = scenario("address_table", "legacy", EXACT, SIMULATED_CUPTI_BUSY=1)
    assert tapped.results() == scenario("address_table", "legacy").results()
    assert tapped.stored > 10


def test_uploaded_data_is_never_changed():
    tapped = scenario("resident_data", "legacy", "method: fixed\nmin_ratio: 0")
    assert values(tapped) == values(scenario("resident_data", "legacy")) != []


def test_an_allocation_without_pages_does_not_count_as_free_memory():
    assert scenario("asks_what_is_free", "legacy", EXACT).numbers("taken") == [2 * 4 * 28 * 28 * 4]


def test_a_program_that_has_allocated_more_than_the_device_holds_is_still_told_of_some_room():
    assert scenario("asks_what_is_free", "legacy", EXACT, SIMULATED_CAPACITY=250_000).numbers("left")[0] > 0


def test_two_threads_share_a_full_device():
    tapped = scenario("two_threads", "legacy", EXACT, SIMULATED_CAPACITY=420_000)
    assert tapped.results() == scenario("two_threads", "legacy").results()
    assert "the device is full" in tapped.log


def test_a_reader_that_always_comes_gets_exact_values():
    policy = "rules:\n  - match: {op: Activation}\n    use: {relative_bound: 0.5}"
    tapped = scenario("copies_always", "legacy", policy)
    assert "warning" not in tapped.log
    places = [place for event in tapped.events for place in event.get("places", ())]
    encodings = {place["encoding"] for place in places if place["op"].startswith("cuMemcpy")}
    assert encodings == {"exact"}


def test_what_cublas_reads_is_kept_exactly():
    tapped = scenario("multiplies_always", "legacy", "min_ratio: 0")
    assert "warning" not in tapped.log
    assert [each["encoding"] for each in tapped.places() if each["op"].startswith("cublas")] == ["exact"]


def test_kernels_that_only_cupti_sees_make_an_activation_long_lived():
    runs = [scenario("long_head", "legacy", EXACT, **each) for each in ({}, {"SIMULATED_CUPTI_BUSY": 1})]
    assert ["short_lived" in each.of_kind("step")[-1]["uncompressed"] for each in runs] == [False, True]
    assert [each.of_kind("detail")[-1]["kernels"]["period"] for each in runs] == [45 + 20, 45]
    assert runs[0].results() == scenario("long_head", "legacy").results()


def test_the_report_says_what_was_left_alone_and_why():
    tapped = scenario("pool", "legacy", "")
    assert tapped.of_kind("step")[-1]["uncompressed"]["unsupported"] == 2 * 4 * 28 * 28 * 4
    assert "its own cudaMalloc" in " ".join(tapped.cometctl().split())


def test_an_unused_allocation_gets_its_pages_before_any_unknown_kernel_runs():
    tapped = scenario("hidden_allocation", "backend", EXACT, SIMULATED_CUPTI_BUSY=1)
    assert tapped.results() == scenario("hidden_allocation", "backend").results()


def test_inference_stops_going_through_the_host():
    plain, tapped = (
        scenario("infers", "legacy", each).numbers("simulated_peak")[:6] for each in (None, EXACT)
    )
    assert tapped[1] < 0.7 * plain[1] and tapped[-1] >= plain[-1]


def test_a_reader_that_was_not_foreseen_gets_values_within_the_bound_and_a_warning():
    bound = 1e-3
    tapped = scenario("copies_once", "legacy", f"method: fixed\nfixed: {{absolute_bound: {bound}}}")
    assert tapped.log.count("had not used before") == 1
    errors = [abs(a - b) for a, b in zip(values(tapped), values(scenario("copies_once", "legacy")))]
    # The weights have drifted a little too.
    assert 0 < max(errors) < 2 * bound and all(map(math.isfinite, errors))


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("unseen_launch", "CUPTI saw cuLaunchKernel"),
        ("captures", "calls cuStreamBeginCapture"),
        ("nccl", "calls ncclCommInitAll"),
        ("peer", "peer access"),
        ("shares_pool", "peer access"),
        ("shares", "calls cuIpcGetMemHandle"),
    ],
)
def test_it_stops_at_what_it_cannot_follow_and_the_report_says_so(name, reason):
    tapped = scenario(name, "legacy", EXACT)
    assert tapped.results() == scenario(name, "legacy").results()
    assert any(reason in event["message"] for event in tapped.of_kind("warning"))
    assert (tapped.stored > 0) == (name != "unseen_launch")


def test_without_the_audit_an_unseen_launch_is_a_fault():
    """So the tests above can fail."""
    done = scenario("unseen_launch", "backend", EXACT, status=1, SIMULATED_CUPTI_BUSY=1)
    assert "simulated CUDA" in done.log


@pytest.mark.parametrize("calls", range(0, 1200, int(os.environ.get("LIBCOMET_FAILURE_STRIDE", "149"))))
def test_a_failing_driver_call_gives_an_error_or_the_right_weights(calls):
    mode = MODES[calls % 2]
    tapped = scenario("driver_fails", mode, EXACT, SIMULATED_FAILURE=calls)
    assert tapped.output.startswith("failed: ") or tapped.results() == scenario("nothing", mode).results()
