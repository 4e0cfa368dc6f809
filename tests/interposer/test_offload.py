"""Stored bytes that wait in a file."""

import multiprocessing
import os
import resource
import signal
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch
from harness import BUILD, as_bytes, preloaded, run
from models import energy, gradients, mlp, noise, rows, token_loss, train, transformer

MIB = 1 << 20


@pytest.fixture
def folder():
    with tempfile.TemporaryDirectory(dir=BUILD / "offload") as path:
        yield Path(path).resolve()


def moving(folder, **more):
    return {"method": "lossless", "offload": "always", "offload_dir": str(folder), **more}


def file_in(folder):
    links = (each for each in Path(f"/proc/{os.getpid()}/fd").iterdir() if each.exists())
    (found,) = (each for each in links if os.readlink(each).startswith(str(folder)))
    return found


def one_step(before_backward=lambda: None):
    model = mlp(12)
    loss = energy(model(rows(2048)))
    before_backward()
    loss.backward()
    return gradients(model)


def test_tensors_that_do_not_shrink_move_too_and_keep_their_bits(folder):
    outcome = run(one_step, moving(folder))
    assert as_bytes(outcome.value) == as_bytes(run(one_step).value)
    (step,) = outcome.of("step")
    assert step["moved_bytes"] >= 10 * MIB and step["stored_bytes"] < 3.1 * MIB


def test_moving_changes_nothing_of_a_lossy_run_or_its_samples(folder):
    def work():
        model = transformer()
        train(model, token_loss, 4)
        return noise(model, token_loss)

    outcome = run(work, moving(folder, method="auto"))
    assert outcome.of("step")[-1]["moved_bytes"] > 0
    assert outcome.value == pytest.approx(run(work, "auto").value, rel=0.2)


def test_the_file_is_private_has_no_name_and_is_not_cached(folder):
    def inspect():
        status = file_in(folder).stat()
        cached = subprocess.check_output(["fincore", "-bno", "RES", file_in(folder)])
        assert stat.S_IMODE(status.st_mode) == 0o600 and status.st_nlink == 0
        assert status.st_size >= 8 * MIB and int(cached) == 0

    run(one_step, moving(folder), inspect)


def test_nothing_is_left_after_a_kill(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = (
        "import os, torch\nx = torch.randn(1 << 20, requires_grad=True)\n"
        "for _ in range(9): x = x.sin()\nos.kill(os.getpid(), 9)"
    )
    preloaded(sys.executable, "-c", script, policy=moving(folder), status=-signal.SIGKILL)
    assert not list(folder.iterdir())


@pytest.mark.parametrize(
    ("place", "cause"), [("missing", "No such file"), ("/proc/version", "Not a directory")]
)
def test_a_directory_that_cannot_be_used_stops_the_run(place, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = preloaded(sys.executable, "-c", "import torch; print('trains')", policy=moving(place), status=2)
    assert not done.stdout and "offload_dir" in done.stderr and cause in done.stderr


def test_with_no_directory_it_says_that_nothing_moves():
    (warning,) = run(one_step, {"offload": "always"}, may_warn=True).warnings
    assert "set an offload_dir" in warning


def test_a_disk_that_fills_keeps_tensors_in_memory_with_one_warning(folder):
    def work():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4 * MIB, resource.RLIM_INFINITY))
        return one_step() + one_step()

    outcome = run(work, moving(folder), may_warn=True)
    (warning,) = outcome.warnings
    assert "File too large" in warning
    assert as_bytes(outcome.value) == as_bytes(run(work).value)
    assert [step["moved_bytes"] for step in outcome.of("step")] == [4 * MIB] * 2


@pytest.mark.parametrize("cause", ["cut short", "damaged"])
def test_a_short_or_damaged_read_raises(folder, cause):
    def spoil(*_):
        with file_in(folder).open("r+b") as file:
            file.truncate(MIB) if cause == "cut short" else file.write(b"other bytes")
            file.flush()
            os.fsync(file.fileno())

    def work():
        model = mlp(12)
        # By then the last write has ended, which would make the file long again.
        model[-6].weight.register_hook(spoil)
        energy(model(rows(2048))).backward()

    outcome = run(work, moving(folder), may_raise=True)
    assert outcome.error == "RuntimeError" and cause in outcome.said


def test_a_forked_child_trains_with_a_file_of_its_own(folder):
    def fork():
        child = multiprocessing.get_context("fork").Process(target=one_step)
        with torch.random.fork_rng():
            child.start()
        child.join()
        assert child.exitcode == 0

    assert as_bytes(run(one_step, moving(folder), fork).value) == as_bytes(run(one_step).value)
