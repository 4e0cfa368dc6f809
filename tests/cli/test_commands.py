"""The command line itself, `run` and `policy`."""

from __future__ import annotations

import json
import re
import shutil
import signal
from pathlib import Path

import jsonschema
import pytest
import yaml
from cli_support import BUILD, COMETCTL, ROOT, cometctl, run

PRELOAD = str((BUILD / "libcomet.so").resolve())


def test_help_and_version():
    assert re.fullmatch(r"cometctl \d+\.\d+\.\d+\n", cometctl("--version").stdout)
    for command in ("run", "report", "compare", "policy", "doctor"):
        assert command in cometctl("--help").stdout
        assert f"cometctl {command}" in cometctl(command, "--help").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Usage"),
        ("reprot", "Did you mean 'report'?"),
        ("run", "needs a command"),
        ("run --policy", "--policy"),
        ("run --polcy auto -- true", "--polcy"),
        ("report --json --csv", "excludes"),
        ("report --top -1", "whole number"),
        ("policy", "cometctl policy --help"),
        ("policy init --preset losless", "Did you mean 'lossless'?"),
    ],
)
def test_a_usage_error_exits_with_2(arguments, message):
    result = cometctl(*arguments.split(), status=2)
    assert message in result.stderr
    assert result.stdout == ""


def test_a_full_disk_is_a_failure():
    assert "standard output" in run("sh", "-c", '"$0" policy show >/dev/full', COMETCTL, status=1).stderr
    assert "No space" in cometctl("policy", "init", "--force", "/dev/full", status=1).stderr


def test_run_keeps_other_preloads_and_adds_itself_once():
    nested = ["run", COMETCTL, "run", "printenv", "LD_PRELOAD"]
    assert cometctl(*nested, env={"LD_PRELOAD": "libm.so.6"}).stdout == f"libm.so.6:{PRELOAD}\n"


@pytest.mark.parametrize("separator", [[], ["--"]])
def test_run_passes_arguments_on_untouched(separator):
    words = ["[1,2]", "--policy", "", "--", "a b", "--help"]
    result = cometctl("run", "--policy", "auto", *separator, "printf", "%s\n", *words)
    assert result.stdout.splitlines() == words


def test_run_checks_a_memory_limit_and_puts_it_over_the_policys():
    shown = cometctl("run", "--memory-limit", "20 GB", COMETCTL, "policy", "show").stdout
    assert yaml.safe_load(shown)["memory_limit"] == "20GiB"
    refused = cometctl("run", "--memory-limit", "20", "true", status=1).stderr
    assert "--memory-limit" in refused and "such as 6GiB" in refused


def test_run_ends_as_the_command_does():
    cometctl("run", "sh", "-c", "exit 7", status=7)
    cometctl("run", "sh", "-c", "kill -TERM $$", status=-signal.SIGTERM)
    assert "python train.py" in cometctl("run", "train.py", status=127).stderr
    cometctl("run", "/", status=126)


def test_run_checks_the_policy_first_and_makes_its_path_absolute():
    Path("p.yaml").write_text("method: gist")
    assert cometctl("run", "-p", "p.yaml", "printenv", "LIBCOMET_POLICY").stdout == f"{Path.cwd()}/p.yaml\n"
    Path("p.yaml").write_text("method: gits")
    assert "p.yaml:1" in cometctl("run", "-p", "p.yaml", "touch", "started", status=1).stderr
    assert not Path("started").exists()


def test_run_works_from_a_directory_with_a_space():
    home = Path("my tools").resolve()
    home.mkdir()
    shutil.copy(COMETCTL, home)
    assert "cannot find libcomet.so" in run(home / "cometctl", "run", "true", status=1).stderr
    shutil.copy(PRELOAD, home)
    assert f"{home}/libcomet.so" in run(home / "cometctl", "run", "cat", "/proc/self/maps").stdout


def test_init_writes_a_valid_policy_and_overwrites_nothing():
    cometctl("policy", "init", "--preset", "acgc")
    assert "--force" in cometctl("policy", "init", status=1).stderr
    assert "method acgc" in cometctl("policy", "check", env={"LIBCOMET_POLICY": "libcomet.yaml"}).stdout
    cometctl("policy", "init", "--force")
    assert yaml.safe_load(cometctl("policy", "show", "libcomet.yaml").stdout)["method"] == "auto"


def test_the_shipped_schema_is_current():
    assert (ROOT / "config/policy.schema.json").read_text() == cometctl("policy", "schema").stdout, (
        "run: build/cometctl policy schema > config/policy.schema.json"
    )


@pytest.mark.parametrize(
    ("text", "valid"),
    [
        *[(path.read_text(), True) for path in sorted((ROOT / "config/presets").glob("*.yaml"))],
        *[
            (text, True)
            for text in re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/policy.md").read_text(), re.S)
        ],
        ("{gradient_noise: 2%, min_tensor_size: 64 MB, fixed: exact}", True),
        ("rules: [{match: {op: Relu}, use: {absolute_bound: 2e-2}}]", True),
        ("gradient_noise: 0", False),
        ("version: 2", False),
        ("method: best", False),
        ("min_tensor_size: large", False),
        ("comet: {window: 3}", False),
        ("acgc: {window: 0}", False),
        ("rules: [{match: {op: Relu}}]", False),
        ("rules: [{match: {layer: a}, use: exact}]", False),
        ("fixed: {relative_bound: 1, absolute_bound: 1}", False),
    ],
    ids=lambda value: str(value)[:30],
)
def test_the_schema_and_the_parser_agree(text, valid):
    schema = json.loads(cometctl("policy", "schema").stdout)
    jsonschema.Draft7Validator.check_schema(schema)
    assert jsonschema.Draft7Validator(schema).is_valid(yaml.safe_load(text)) == valid
    cometctl("policy", "check", "/dev/stdin", input=text, status=0 if valid else 1)


def test_the_docs_name_every_key():
    page = (ROOT / "docs/policy.md").read_text()
    for name, value in yaml.safe_load(cometctl("policy", "show").stdout).items():
        is_section = isinstance(value, dict) and name != "fixed"
        for key in [f"{name}.{inner}" for inner in value] if is_section else [name]:
            assert f"`{key}`" in page
