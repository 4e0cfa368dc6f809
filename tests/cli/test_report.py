"""`report` and `compare`, on reports whose right answers are known."""

from __future__ import annotations

import contextlib
import csv
import fcntl
import io
import json
import os
import pty
import re
import struct
import subprocess
import termios

import pytest
import yaml
from cli_support import (
    COMETCTL,
    EXIT,
    HOSTILE_NAMES,
    MIB,
    THREE_PLACES,
    cometctl,
    detail,
    flat,
    lines,
    place,
    run,
    start,
    step,
    summary,
    write,
    write_hostile,
)


def test_the_table_lists_the_largest_holders_and_ends_in_advice():
    write("a", start(), step(1), detail(1, THREE_PLACES), EXIT)
    text = flat(cometctl("report", "--top", "2").stdout)
    assert "Step 1 saved 100 MiB, stored 10.0 MiB, ratio 10.0x" in text
    assert "layer10 Convolution.input bounded 0.25 rms 80.0 MiB 7.00 MiB 11.4x model.py:12 head" in text
    assert "1 more (--all) 9.00 MiB 1.00 MiB" in text
    assert text.endswith("gradient_noise: 0.08")
    assert "Note" not in text


def test_a_narrow_terminal_loses_columns_and_not_its_alignment():
    write("a", start(), step(1), detail(1, THREE_PLACES), EXIT)
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    subprocess.run([COMETCTL, "report"], stdout=terminal, check=True)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as file:  # EIO marks the end.
        while chunk := file.read(4096):
            shown += chunk
    (row,) = [line for line in shown.decode().splitlines() if "layer10" in line]
    table = [line for line in shown.decode().splitlines() if "Convolution.input" in line]
    assert len(table) == 3
    assert {(line.index("Convolution"), len(line)) for line in table} == {
        (row.index("Convolution"), len(row))
    }
    assert len(row) <= 80
    assert flat(row) == "layer10 Convolution.input bounded 0.25 rms 80.0 MiB 7.00 MiB 11.4x"
    assert b"A wider terminal" in shown


def test_the_holders_at_the_peak_add_up_to_it():
    write("a", start(), step(1), detail(1, THREE_PLACES), EXIT)
    peak = summary()["peak"]
    # layer10 is restored beside its stored copy, head is gone, and layer2 still waits.
    assert peak["holders"] == [{"place": 2, "bytes": 87 * MIB}, {"place": 1, "bytes": MIB}]
    assert (peak["held_bytes"], peak["plain_bytes"]) == (88 * MIB, 100 * MIB)


@pytest.mark.parametrize(
    ("reason", "expected"),
    [
        ("small", {"min_tensor_size": "8KiB"}),
        ("low_ratio", {"min_ratio": 1}),
        (
            "unknown_reader",
            {"rules": [{"match": {"op": r"My\[Op]", "field": "input"}, "use": {"relative_bound": 0.03}}]},
        ),
    ],
)
def test_advice_is_a_policy_that_fits_the_cause(reason, expected):
    left = place(1, "m", 8 * MIB, 8 * MIB, op="My[Op]", tensors=200, encoding="none", reason=reason)
    write("a", start(), step(1, uncompressed={reason: 8 * MIB}), detail(1, [left]), EXIT)
    advice = summary()["advice"][0]
    assert advice["text"].startswith("8.00 MiB, 80% of what is stored")
    assert yaml.safe_load(advice["policy"]) == expected
    cometctl("policy", "check", "/dev/stdin", input=advice["policy"])


@pytest.mark.parametrize(("last_step", "mentioned"), [(4, True), (100, False)])
def test_only_a_recent_alarm_is_advice(last_step, mentioned):
    alarm = {"event": "sample", "step": 3, "cause": "drift", "action": "bounds were tightened"}
    write("a", start(), step(3), alarm, step(last_step), detail(4, THREE_PLACES), EXIT)
    assert ("At step 3, bounds were tightened" in flat(cometctl("report").stdout)) == mentioned


def write_rank(job, rank, started, stored, run_id="job", seconds=50):
    header = start(run=run_id, rank=rank, world_size=2, started=started, pid=started)
    return write(f"{job}{rank}", header, step(1, stored=stored), EXIT, modified=started + seconds)


def stored_by_rank(*arguments):
    return {rank["rank"]: rank["stored_bytes"] for rank in summary(*arguments)["ranks"]}


def test_ranks_are_merged_and_the_worst_is_named():
    first = write_rank("a", 0, 1000, stored=10)
    write_rank("a", 1, 1001, stored=30)
    assert stored_by_rank(first) == stored_by_rank() == {0: 10, 1: 30}
    assert "The worst is rank 1" in cometctl("report").stdout
    assert summary("--rank", "0")["stored_bytes"] == 10
    assert "only from 0, 1" in cometctl("report", "--rank", "5", status=1).stderr


@pytest.mark.parametrize(("second_id", "second_start"), [("other", 1002), ("job", 1100)])
def test_two_runs_are_never_mixed(second_id, second_start):
    older = write_rank("a", 0, 1000, stored=1)
    write_rank("a", 1, 1001, stored=2)
    write_rank("b", 1, second_start, stored=4, run_id=second_id)
    write_rank("b", 0, second_start + 1, stored=3, run_id=second_id)
    assert stored_by_rank() == {0: 3, 1: 4}
    assert stored_by_rank(older) == {0: 1, 1: 2}
    assert len(cometctl("report", "--list").stdout.splitlines()) == 1 + 2


def test_a_run_that_lost_a_rank_does_not_borrow_the_next_runs():
    older = write_rank("a", 0, 1000, stored=1)
    write_rank("b", 1, 1100, stored=4)
    write_rank("b", 0, 1101, stored=3)
    assert stored_by_rank() == {0: 3, 1: 4}
    assert "Only 1 of the job's 2 ranks" in summary(older)["notes"][0]


def test_a_report_cut_anywhere_opens_up_to_its_last_whole_line():
    path = write("a", start(), step(1), detail(1, THREE_PLACES), step(2), step(3))
    whole = path.read_bytes()
    for size in range(whole.index(b"\n"), len(whole), 37):
        path.write_bytes(whole[:size])
        report = summary()
        assert report["step"] == len(re.findall(rb'"event": "step"[^}]*}', whole[:size]))
        assert len(report["notes"]) == 1
        assert "cut off" in report["notes"][0]


def test_a_damaged_line_is_skipped_and_named():
    write("a", start(), step(1), step(2, saved=-5), {"event": "from_the_future"}, step(3, new_key=1), EXIT)
    report = summary()
    assert [entry["step"] for entry in report["history"]] == [1, 3]
    assert report["notes"] == ["The report has 1 damaged line, skipped; the first is line 3."]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b'{"event":"start","form', "cut off inside its first line"),
        (b'{"loss": 1}\n', "not a libcomet report"),
        (b"[" * 3_000_000, "not a libcomet report"),
        (bytes(range(256)), "not a libcomet report"),
        (lines(start(version=2, rank="new")).encode(), "newer libcomet"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_foreign_or_newer_file_gets_a_clear_error(content, message):
    good = write("good", start(), step(1), EXIT)
    bad = good.with_name("bad.jsonl")
    bad.write_bytes(content)
    assert message in cometctl("report", bad, status=1).stderr
    assert message in cometctl("report").stderr, "beside a good report it is skipped, with a word"


def test_no_report_says_how_to_get_one():
    assert "cometctl run" in cometctl("report", status=1).stderr


def test_the_directory_that_training_ran_in_stands_for_its_reports():
    write("a", start(), step(7), EXIT)
    assert summary(".")["step"] == 7


def test_a_view_never_overwrites_a_report():
    path = write("a", start(), step(1), EXIT)
    cometctl("report", "--html", path, status=1)
    assert summary()["step"] == 1


def test_names_stay_text():
    write_hostile()
    for command in (
        "report",
        "report --list",
        "report --csv",
        "report --json",
        "report --trace -",
        "compare comet-reports comet-reports",
    ):
        assert cometctl(*command.split()).stdout.replace("\n", "").isprintable(), command
    assert [entry["module"] for entry in summary()["places"]] == HOSTILE_NAMES
    rows = list(csv.DictReader(io.StringIO(cometctl("report", "--csv").stdout)))
    assert [row["module"] for row in rows[:4]] == [*HOSTILE_NAMES[:3], "'" + HOSTILE_NAMES[3]]
    assert [row["stored_bytes"] for row in rows] == [str(MIB)] * len(HOSTILE_NAMES)
    assert HOSTILE_NAMES[0] in json.loads(cometctl("report", "--trace", "-").stdout)["traceEvents"][4]["name"]


def test_the_trace_has_each_life_and_its_codec_work():
    write("a", start(), step(1), detail(1, THREE_PLACES), EXIT)
    events = json.loads(cometctl("report", "--trace", "-").stdout)["traceEvents"]
    life = [(event["ph"], event["name"]) for event in events if event.get("id2") == {"local": "103"}]
    states = [(phase, state) for state in ("in use", "idle", "stored", "restored") for phase in "be"]
    assert life == [("b", "head Convolution.input"), *states, ("e", "head Convolution.input")]
    spans = {event["name"]: (event["ts"], event["dur"]) for event in events if event["ph"] == "X"}
    assert spans["encode layer2 Convolution.input"] == (20_000, 2_000)
    assert spans["backward"][0] == 90_000


def test_the_trace_says_when_kernels_were_left_out_and_a_bad_index_is_damage():
    kernels = {"source": "cupti", "launches": 5, "names": ["a", '"b'], "order": [[1, 0.001], [0, 0.002]]}
    damaged = {**detail(2, THREE_PLACES), "kernels": {**kernels, "order": [[2, 0]]}}
    write("a", start(), step(1), {**detail(1, THREE_PLACES), "kernels": kernels}, step(2), damaged, EXIT)
    events = json.loads(cometctl("report", "--trace", "-").stdout)["traceEvents"]
    assert [(each["name"], each["ts"]) for each in events if each.get("cat") == "kernel"] == [
        ('"b', 1000),
        ("a", 2000),
    ]
    assert any("the first 2 of 5" in each.get("args", {}).get("name", "") for each in events)


@pytest.mark.parametrize(
    ("reason", "words"),
    [("within_budget", "has room for it"), ("device_full", "has no room"), ("fault", "storing it failed")],
)
def test_the_table_explains_a_reason(reason, words):
    write("a", start(), step(1, uncompressed={reason: MIB}), EXIT)
    assert words in next(
        line for line in cometctl("report").stdout.splitlines() if line.startswith(f"  {reason}")
    )


def test_compare_shows_the_change_and_where_it_is():
    a = write("a", start(run="a"), step(1), detail(1, THREE_PLACES), EXIT)
    places = [*THREE_PLACES[:2], place(9, "head", 11 * MIB, 7 * MIB)]
    b = write("b", start(run="b", started=2000), step(1, stored=15 * MIB), detail(1, places), EXIT)
    text = flat(cometctl("compare", a, b).stdout)
    assert "stored, last step 10.0 MiB 15.0 MiB +50%" in text
    assert text.endswith("change head Convolution.input 2.00 MiB 7.00 MiB +250%")
    assert flat(cometctl("compare").stdout) == text
    killed = write("c", start(run="c", started=3000), step(1))
    assert "Largest differences" not in cometctl("compare", a, killed).stdout


def test_follow_sees_appended_and_replaced_steps_until_the_run_ends():
    earlier = write("earlier", start(run="earlier", started=500), step(9), EXIT)
    assert "Step 9" in cometctl("report", "--follow", earlier).stdout
    command = ["timeout", "120", COMETCTL, "report", "--follow"]
    follow = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    assert "waiting for the next run" in follow.stderr.readline()
    with follow, open("comet-reports/a.jsonl", "wb", buffering=0) as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        file.write(lines(start(), step(1)).encode())
        assert follow.stdout.readline().startswith("step 1:")
        last_line = file.tell()
        for number in (2, 3):
            file.seek(last_line)
            file.write(lines(step(number)).encode())
            assert follow.stdout.readline().startswith(f"step {number}:")
        assert summary()["ending"] == "running"
        file.write(lines(EXIT).encode())
        assert "finished" in follow.stdout.read()
    assert follow.returncode == 0


def test_memory_does_not_grow_with_the_steps():
    for rank in range(8):
        with write(f"r{rank}", start(rank=rank, world_size=8)).open("a") as file:
            line = '{"event":"step","step":%d,"saved_bytes":900,"stored_bytes":%d}\n'
            file.writelines(line % (n, 90 + (n == 77_777) * rank) for n in range(1, 100_001))
    # Keeping the 800,000 steps would take 130 MB, and even one file's text 7 MB.
    report = json.loads(run("sh", "-c", 'ulimit -d 6000; exec "$0" report --json', COMETCTL).stdout)
    assert (report["worst_rank"], report["largest"]["step"], report["step"]) == (7, 77_777, 100_000)
    assert [report["history"][i]["step"] for i in (0, -1)] == [1, 100_000]
    assert 256 <= len(report["history"]) <= 513
