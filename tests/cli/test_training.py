"""cometctl and the example, with real training."""

from __future__ import annotations

import json
import math
import re
import signal
import sys
from pathlib import Path

import pytest
from cli_support import MIB, ROOT, SHORT_TRAINING, cometctl, flat, run, summary
from PIL import Image

EXAMPLE = [sys.executable, ROOT / "examples/train.py", *SHORT_TRAINING]

TRAIN = """
import os, torch
from torch import nn
torch.manual_seed(0)
model = nn.Sequential(*[layer for _ in range(3) for layer in (nn.Conv2d(8, 8, 3, padding=1), nn.GELU())])
for _ in range(3):
    model(torch.randn(8 + 8 * int(os.environ.get("RANK", 0)), 8, 64, 64)).sum().backward()
"""


def train(*options, then="", **more):
    return cometctl("run", *options, "--", sys.executable, "-c", TRAIN + then, **more)


def test_the_example_is_accounted_for_and_a_rule_takes_the_names_shown():
    said = cometctl("run", *EXAMPLE).stderr
    report = summary()
    assert f"cometctl report {Path(report['path']).resolve()}" in said
    assert (report["step"], report["ending"], report["notes"]) == (3, "finished", [])
    assert report["ratio"] > 4
    assert not any("still holds" in advice["text"] for advice in report["advice"])
    places = report["places"]
    assert sum(place["saved_bytes"] for place in places) == report["saved_bytes"]
    left = sum(place["saved_bytes"] for place in places if "reason" in place)
    assert left == sum(entry["bytes"] for entry in report["uncompressed"])
    assert sum(holder["bytes"] for holder in report["peak"]["holders"]) == report["peak"]["held_bytes"]

    events = map(json.loads, Path(report["path"]).read_text().splitlines())
    documented = re.findall(r"`(\w+)`", (ROOT / "docs/reports.md").read_text())
    assert {key for item in [*events, *places] for key in item} - set(documented) == set()

    largest = max(places, key=lambda place: place["stored_bytes"])
    assert "models.py:" in largest["source"]
    names = {key: largest[key] for key in ("module", "op", "field")}
    Path("p.yaml").write_text(json.dumps({"rules": [{"match": names, "use": "uncompressed"}]}))
    cometctl("run", "--policy", "p.yaml", *EXAMPLE)
    ruled = [place for place in summary()["places"] if place.get("reason") == "rule"]
    assert [{key: place[key] for key in names} for place in ruled] == [names]
    assert f"change {names['module']} {names['op']}.{names['field']}" in flat(cometctl("compare").stdout)


# Advice is given only for what matters beside Python and PyTorch themselves.
LARGER_STEP = "model(torch.randn(128, 8, 64, 64)).sum().backward()"


def test_observe_estimates_what_auto_stores():
    train("--policy", "observe", then=LARGER_STEP)
    observed = summary()
    assert observed["stored_bytes"] == observed["saved_bytes"]
    assert any("LIBCOMET_POLICY=auto would store" in advice["text"] for advice in observed["advice"])
    train(then=LARGER_STEP)
    assert observed["estimated_bytes"] == pytest.approx(summary()["stored_bytes"], rel=0.1)


def test_activations_that_the_script_keeps_are_named():
    keep = """
kept = []
for layer in model:
    layer.register_forward_hook(lambda module, inputs, output: kept.append(output))
"""
    train(then=keep + LARGER_STEP)
    report = summary()
    assert report["in_use_bytes"] == 5 * 16 * MIB, "all but the last output are saved"
    assert any("The largest is Gelu.self in 1." in advice["text"] for advice in report["advice"])


def test_a_killed_run_keeps_its_last_step_and_says_so():
    train(then="os.kill(os.getpid(), 9)", status=-signal.SIGKILL)
    assert "cut off after step 3" in flat(cometctl("report").stdout)


def test_a_torchrun_job_is_one_run():
    Path("job.py").write_text(TRAIN)
    cometctl(
        "run",
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr",
        "127.0.0.1",
        "--nproc-per-node",
        "2",
        "job.py",
    )
    report = summary()
    assert [rank["rank"] for rank in report["ranks"]] == [0, 1]
    assert report["worst_rank"] == 1


def test_a_secret_on_the_command_line_stays_out_of_the_report():
    cometctl("run", sys.executable, "-c", TRAIN, "--hf-token", "hunter2", "--api_key=hunter2", "--lr", "1")
    assert summary()["command"].endswith("--hf-token '***' '--api_key=***' --lr 1")


def test_doctor_tries_a_step():
    text = flat(cometctl("doctor", "--python", sys.executable).stdout)
    for finding in (
        "SIMD target",
        "CUDA kernels",
        "CUDA driver",
        "CUPTI",
        "PyTorch 2.",
        "Tap torch. A trial",
    ):
        assert finding in text
    assert list(Path().iterdir()) == []


def test_doctor_names_each_problem():
    run(sys.executable, "-m", "venv", "--without-pip", "bare")
    settings = {"LIBCOMET_POLICY": "losless", "LIBCOMET_REPORT_DIR": "/dev/null/reports"}
    text = flat(cometctl("doctor", "--python", "bare/bin/python", env=settings, status=1).stdout)
    for problem in ("Did you mean 'lossless'?", "cannot be written", "No module named 'torch'", "3 problems"):
        assert problem in text


def test_the_demo_compares_plain_with_both_formats_on_an_image_folder():
    for label in ("red", "blue"):
        Path("images", label).mkdir(parents=True)
        for number in range(5):
            Image.new("RGB", (40, 30), label).save(f"images/{label}/{number}.png")
    arguments = ["--data", "images", "--model", "resnet18", "--image-size", "64", *SHORT_TRAINING]
    text = run(sys.executable, ROOT / "scripts/side_by_side.py", *arguments).stdout
    for row in ("Peak memory", "Time a step", "Test accuracy"):
        assert row in text
    assert re.search(r"plain +entropy +fixed_rate\n", text)
    assert summary()["ratio"] > 1
    assert len(list(Path("comet-reports").iterdir())) == 1, "the plain run is plain"


def test_the_demo_compares_fine_tuning_with_checkpointing() -> None:
    import tokenizers
    import transformers

    words = {str(number): number for number in range(8192)}
    splitter = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "0"))
    splitter.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=splitter).save_pretrained("model")
    transformers.set_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 1, "num_attention_heads": 2}
    transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=len(words), **sizes)).save_pretrained(
        "model"
    )
    Path("text").write_text("1 2 3 4 " * 1024)
    arguments = ["--model", "model", "--text", "text", "--steps", "4", "--length", "256", "--held-out", "1"]
    text = run(
        sys.executable, ROOT / "scripts/side_by_side.py", "--finetune", *arguments, "--learning-rate", "0.01"
    ).stdout
    assert re.search(r"plain +checkpoints +libcomet\n", text)
    plain, *others = map(float, text.partition("Validation loss")[2].split()[:3])
    assert plain < math.log(len(words)) - 0.1
    assert others == pytest.approx([plain, plain], abs=0.02)
    assert summary()["ratio"] > 4
