"""Starts job.py, and formats what it measured."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, Iterable, Iterator, Sequence

HERE = Path(__file__).resolve().parent
DOCS = HERE.parents[1] / "docs"
LIBRARY = Path(os.environ.get("LIBCOMET_BUILD_DIR", HERE.parents[1] / "build"), "libcomet.so")
# glibc never gives memory back, so that no page faults twice; or it gives each tensor back at once.
WARM_MALLOC: dict[str, Any] = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}
LEAN_MALLOC: dict[str, Any] = {"MALLOC_MMAP_THRESHOLD_": "131072"}
# Bounds have settled by then, and the last five steps include at most two that libcomet samples.
LIBCOMET_STEPS = 10


def command_of(*arguments: object) -> list[str]:
    return [sys.executable, str(HERE / "job.py"), *map(str, arguments)]


@contextlib.contextmanager
def environment(policy: dict[str, Any] | None, **variables: str) -> Iterator[dict[str, str]]:
    """With libcomet, unless there is no policy."""
    with tempfile.TemporaryDirectory() as folder:
        if policy is not None:
            Path(folder, "policy.yaml").write_text(json.dumps(policy))
            variables.update(
                LD_PRELOAD=str(LIBRARY), LIBCOMET_POLICY=f"{folder}/policy.yaml", LIBCOMET_REPORT_DIR=folder
            )
        yield {**os.environ, **variables}


def _run(command: list[str], env: dict[str, str] | None = None) -> str:
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def summary_of(reports: object, *options: str) -> dict[str, Any]:
    found: dict[str, Any] = json.loads(
        _run([str(LIBRARY.with_name("cometctl")), "report", "--json", str(reports), *options])
    )
    return found


def measure_in(env: dict[str, str], *arguments: object) -> dict[str, float]:
    result: dict[str, float] = json.loads(_run(command_of(*arguments), env).splitlines()[-1])
    print(*arguments, result, file=sys.stderr, flush=True)
    return result


def measure_with_summary(
    *arguments: object, policy: dict[str, Any]
) -> tuple[dict[str, float], dict[str, Any]]:
    """The job's own figures, and what `cometctl report --json` says of it."""
    with environment(policy) as env:
        return measure_in(env, *arguments), summary_of(env["LIBCOMET_REPORT_DIR"])


def measure(*arguments: object, policy: dict[str, Any] | None = None, **variables: str) -> dict[str, float]:
    with environment(policy, **variables) as env:
        return measure_in(env, *arguments)


def measure_peer(*arguments: object) -> dict[str, float]:
    """A job without libcomet: its peak and its time, each under the `malloc` that is best for that."""
    warm = measure(*arguments, "--steps", 4, **WARM_MALLOC)
    lean = measure(*arguments, "--steps", 2, **LEAN_MALLOC)
    timed_growth = grown_since(lean["start_mib"], warm)["growth_mib"]
    return {**lean, "step_s": warm["step_s"], "timed_growth_mib": timed_growth}


def grown_since(start_mib: float, result: dict[str, float]) -> dict[str, float]:
    """Counts its growth from a plain run's start, if that is lower.

    libcomet keeps pages warm that loading has freed, and training would seem to get them for nothing.
    """
    return {**result, "growth_mib": result["growth_mib"] + max(result["start_mib"] - start_mib, 0)}


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heads, ["---"] * len(heads), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def read_table(page: Path, name: str) -> list[list[str]]:
    """The rows that `replace_table` put there, less the heading."""
    text = page.read_text().partition(f"<!-- {name} -->\n")[2].partition(f"<!-- /{name} -->")[0]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines()[2:]]


def replace_table(page: Path, name: str, text: str) -> None:
    """Puts `text` between the comments `<!-- name -->` and `<!-- /name -->`."""
    head, start, rest = page.read_text().partition(f"<!-- {name} -->\n")
    _, end, tail = rest.partition(f"<!-- /{name} -->")
    if not end:
        raise SystemExit(f"{page} has no place for the table {name!r}")
    page.write_text(head + start + text + end + tail)


def pyplot() -> Any:
    """Set up to write SVG files that differ only where their figures do."""
    import matplotlib

    matplotlib.use("svg")
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "libcomet", "font.size": 9})
    return importlib.import_module("matplotlib.pyplot")


def scatter(
    path: Path,
    panels: dict[str, dict[str, tuple[float, float]]],
    axes: dict[str, Any],
    curves: dict[str, tuple[str, list[tuple[float, float]]]] | None = None,
) -> None:
    """One panel a model, and one point a contender. A panel may also have one named curve."""
    columns = 2 if len(panels) == 4 else min(len(panels), 3)
    rows = -(-len(panels) // columns)
    figure, grid = pyplot().subplots(
        rows, columns, figsize=(3.6 * columns + 2, 3.2 * rows), squeeze=False, layout="constrained"
    )
    names = list(dict.fromkeys(name for points in panels.values() for name in points))
    handles = {}
    for plot, (title, points) in zip(grid.flat, panels.items()):
        for name, point in points.items():
            at = names.index(name)
            handles[name] = plot.scatter(*point, s=50, color=f"C{at}", marker="osD^vP*X"[at % 8], zorder=2)
        label, curve = (curves or {}).get(title, ("", []))
        if curve:
            (handles[label],) = plot.plot(*zip(*curve), color="black", marker=".", zorder=1)
        plot.set(title=title, **axes)
        plot.set_ylim(0, 1.1 * max(y for _, y in (*points.values(), *curve)))
        plot.grid(alpha=0.3)
    for plot in list(grid.flat)[len(panels) :]:
        plot.remove()
    figure.legend(handles.values(), handles, loc="outside right center", frameon=False)
    figure.savefig(path, metadata={"Date": None})
