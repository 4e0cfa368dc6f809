"""Runs programs on the simulated NVIDIA libraries, with and without the preload."""

import json
import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("LIBCOMET_BUILD_DIR", ROOT / "build"))
DATA = Path("/usr/share/datasets/fashion-mnist")
SIMULATED = f"{BUILD}/tests/cudnn/simulated:{BUILD}/tests/cuda/simulator"


@dataclass
class Run:
    output: str
    log: str
    events: list

    def numbers(self, name):
        return [float(each) for each in re.findall(rf"\b{name} ([-\d.e]+)", self.output)]

    def results(self):
        """What the program computed, without what it measured."""
        return re.sub(r" seconds.*|simulated_peak.*", "", self.output)

    def of_kind(self, kind):
        return [event for event in self.events if event.get("event") == kind]

    def places(self):
        """Of the latest detailed step."""
        return self.of_kind("detail")[-1]["places"]

    def cometctl(self, *arguments):
        with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
            file.writelines(json.dumps(event) + "\n" for event in self.events)
            file.flush()
            return subprocess.check_output([BUILD / "cometctl", "report", file.name, *arguments], text=True)

    @property
    def peak(self):
        """Of physical device memory, over the whole run."""
        return max(self.numbers("simulated_peak"))

    @property
    def stored(self):
        return sum(event["tensors_stored"] for event in self.of_kind("exit"))


def run(*command, policy=None, libraries=SIMULATED, status=0, **variables):
    """`policy` is YAML, or None for no preload. The simulator ends with 1 after any breach of its rules."""
    with tempfile.TemporaryDirectory() as folder:
        variables = {name: str(value) for name, value in variables.items()}
        variables.update(LD_LIBRARY_PATH=libraries, LIBCOMET_REPORT_DIR=folder)
        if policy is not None:
            Path(folder, "policy.yaml").write_text(f"min_tensor_size: 16KiB\n{policy}\n")
            variables.update(LD_PRELOAD=str(BUILD / "libcomet.so"), LIBCOMET_POLICY=f"{folder}/policy.yaml")
        done = subprocess.run(command, env=variables, cwd=folder, capture_output=True, text=True, timeout=300)
        assert done.returncode == status, done.stderr
        lines = [line for file in Path(folder).glob("*.jsonl") for line in file.read_text().splitlines()]
    return Run(done.stdout, done.stderr, [json.loads(line) for line in lines])
