"""scripts/gpu-bundle and scripts/gpu-check, in the mode that needs no GPU."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
MODELS = ("resnet50", "transformer", "lora")


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    """Away from where it was made, as on another machine."""
    folder = tmp_path_factory.mktemp("bundle")
    subprocess.run([ROOT / "scripts/gpu-bundle", folder / "made"], check=True)
    return (folder / "made").rename(folder / "moved")


def check(bundle, folder, *options, **variables):
    variables.update(PATH=os.environ["PATH"], LIBCOMET_PYTHON=sys.executable, OMP_NUM_THREADS="1")
    command = [bundle / "gpu-check", "--device", "cpu", *options]
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    return done, json.loads((folder / "gpu-check.json").read_text())["parts"]


def damaged(bundle, folder, file, addition):
    """A copy of the bundle, with code added to one file of the library."""
    copy = shutil.copytree(bundle, folder / "damaged")
    with (copy / "lib/comet_runtime" / file).open("a") as source:
        source.write(addition)
    return copy


def test_the_parts_pass_on_the_cpu_and_add_up_to_one_table(bundle, tmp_path):
    done, first = check(bundle, tmp_path, "--part", "models")
    assert done.returncode == 0, done.stdout + done.stderr
    measured = [name for name, found in first.items() if "peak_bytes" in found]
    assert ["libcomet" in name for name in measured] == [True] * 6 + [False] * 6

    # Inductor would take longer than all other rows together.
    done, rows = check(bundle, tmp_path, "--resume", "--skip", "compiled")
    assert done.returncode == 0, done.stdout + done.stderr
    assert {name: rows[name] for name in first} == first
    assert "say nothing about a GPU" in done.stdout and "3 not run" in done.stdout

    assert rows["kernel bytes"]["samples"] > 0 and len(rows["codec speed"]["rows"]) == 20
    assert rows["CUDA tap, cost of mapping"]["microseconds_by_mib"]
    for found in (rows["CUDA tap, legacy API"], rows["CUDA tap, backend API"]):
        assert "skipped" in found or found["launches_seen"] == found["launches_by_cupti"] > 0
    features = ("GradScaler", "channels_last", "two streams", "padded attention, flash")
    for stored_format in ("fixed_rate", "entropy"):
        for case in (*MODELS, *features):
            found = rows[f"{stored_format} gradients, {case}"]
            assert found["noise"] > 0 and found["same_losses"]
        steps = rows[f"{stored_format} gradients, GradScaler"]["noise_by_step"]
        assert "5" not in steps and "6" in steps, "the step with too large a scale must overflow"
    for model in MODELS:
        assert rows[f"lossless gradients, {model}"]["tensors_stored"] > 0
        for mode in ("plain", "checkpointed", "save_on_cpu", "libcomet", "libcomet entropy"):
            found = rows[f"{model}, {mode}"]
            assert found["samples_a_second"] > 0 and 0 < found["host_seconds"] <= found["step_seconds"]
            assert re.search(rf"^{model}, {mode} +ok ", done.stdout, re.M)
        for mode in ("libcomet", "libcomet entropy"):
            assert rows[f"{model}, {mode}"]["ratio"] > 1
            assert re.search(rf"^{model}, {mode}( +(yes|NO), [\d.]+x){{2}}", done.stdout, re.M)


def test_a_failing_row_stops_no_other(bundle, tmp_path):
    broken = shutil.copytree(bundle, tmp_path / "broken")
    (broken / "simulator/libcuda.so.1").write_bytes(b"not a library")
    others = [f"--skip={text}" for text in ("gradients", "lora", "transformer")]
    done, rows = check(broken, tmp_path, "--part=models", "--only=te", "--start-method=spawn", *others)
    assert done.returncode == 1
    assert "no CUDA driver" in rows["kernel bytes"]["error"] and "FAILED" in done.stdout
    assert "error" not in rows["resnet50, checkpointed"]


def test_attention_that_goes_wrong_after_the_first_sample_fails(bundle, tmp_path):
    addition = """
_unpack = _native.unpack
def unpack(saved):
    value = _unpack(saved)
    is_late = _native.totals()[0] > 3 and torch._C._current_graph_task_id() != -1
    return value.flip(0) if is_late and value.dim() == 4 else value
_native.unpack = unpack
"""
    name = "entropy gradients, causal attention, flash"
    done, rows = check(
        damaged(bundle, tmp_path, "_workarounds/__init__.py", addition), tmp_path, "--only", name
    )
    # These gradients are too small a share of the whole for any limit but their own to notice.
    assert done.returncode == 1 and re.search(r"noise in \S+(query|key)\.weight is over", rows[name]["error"])
    assert rows[name]["sampled_steps"][0] == 1


def test_a_dropped_sample_fails_even_if_warnings_are_turned_off(bundle, tmp_path):
    addition = "\ndef coordinates(*_):\n    raise OSError('planted')\n"
    copy = damaged(bundle, tmp_path, "_sampling/__init__.py", addition)
    done, rows = check(copy, tmp_path, "--only", "lora, libcomet entropy", LIBCOMET_LOG="off")
    assert done.returncode == 1
    assert re.search("libcomet warned: .*dropped.*planted", rows["lora, libcomet entropy"]["error"])


def test_a_library_that_silently_stops_storing_fails(bundle, tmp_path):
    addition = """
_run_backward = _native.run_backward
def run_and_pause(*arguments):
    result = _run_backward(*arguments)
    _native.add_pause(1)
    return result
_native.run_backward = run_and_pause
"""
    copy = damaged(bundle, tmp_path, "_workarounds/__init__.py", addition)
    done, rows = check(copy, tmp_path, "--part", "models", "--only", "lora")
    assert done.returncode == 1
    for name, found in rows.items():
        is_peer = name in ("machine", "lora, plain", "lora, checkpointed")
        assert ("stored nothing" in found.get("error", "")) != is_peer, name
    assert re.search(r"^lora, libcomet +unknown +unknown", done.stdout, re.M)


def test_a_run_that_is_out_of_time_says_how_to_go_on(bundle, tmp_path):
    done, rows = check(bundle, tmp_path, "--seconds", "0.001")
    assert done.returncode == 3 and rows == {} and "--resume" in done.stdout


def test_the_bundle_brings_every_library_but_the_systems(bundle):
    own = {path.name for path in bundle.rglob("*.so*")}
    system = re.compile(r"(ld-linux.*|lib(c|m|gcc_s|stdc\+\+))\.so")
    for path in (*bundle.glob("bin/*"), *bundle.rglob("*.so*")):
        needed = re.findall(r"NEEDED\s+(\S+)", subprocess.check_output(["objdump", "-p", path], text=True))
        assert [name for name in needed if name not in own and not system.match(name)] == [], path


def test_a_folder_that_is_no_bundle_is_not_replaced(tmp_path):
    (tmp_path / "thesis").touch()
    done = subprocess.run([ROOT / "scripts/gpu-bundle", tmp_path], capture_output=True, text=True)
    assert done.returncode == 1 and (tmp_path / "thesis").exists()
