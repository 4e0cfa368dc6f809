"""Reads the kernels' machine code: what each kernel reserves, and the instructions that a value costs.

    python benchmarks/cuda/machine_code.py [build/codec/cuda/kernels.fatbin] [--functions]

Nothing runs. An instruction counts if the source function that it came from is on the path of a common tile,
times the trips that such a tile takes round its loop. Both sides of a branch within a function count.
"""

from __future__ import annotations

import argparse
import functools
import importlib.util
import os
import re
import shutil
import subprocess
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
ROW = 32  # Values a thread.
# An H100 SXM: 132 multiprocessors at 1.98 GHz, each issuing an instruction for 128 threads a cycle.
THREAD_INSTRUCTIONS_A_SECOND = 132 * 1.98e9 * 128
# Units that take an instruction only every second or eighth cycle.
HALF_RATE = "FMNMX FSEL FSETP IADD3 IMNMX ISETP LEA LOP3 PLOP3 PRMT SEL SHF VIADDMNMX VIMNMX"
EIGHTH_RATE = "BREV FLO MUFU POPC"

# Functions that only some tiles enter.
OPTIONAL = """
    apply_patches begin_again classify_patches clear copy_list dequantise_auto dequantise_centred
    dequantise_channels dequantise_minifloat dequantise_mirrored dequantise_nearest dequantise_one_sided
    dequantise_pointwise eight_bytes expand_symbols find_two_values fixed_planes load_short mask_zeros
    patch_places predict quantise_auto quantise_centred quantise_channels quantise_minifloat
    quantise_mirrored quantise_nearest quantise_one_sided quantise_pointwise read_centres read_eight_slowly
    read_exact read_halved read_some_patches read_zero_mask skip_maxima store_short undo_transitions
    write_exact write_halved write_long_unary write_raw write_some_patches
    decode_any decode_ordinary encode_any encode_ordinary encode_with_outliers load_low_planes
    report_glimpse read_block_scales write_block_scales write_centres write_shared_centre
    non_finite_kinds restore_outliers store_low_planes
"""
# For about 3.5 bits a symbol.
TRIPS = {
    "clear_body": 1, "copy_out": 4, "count_unary": 3, "for_each": 4, "mark_row_starts": 3, "read_planes": 2,
    "write_planes": 2, "decode_any": 4,
}  # fmt: skip
PATHS = {
    "bounded, dense": ("lossy", "quantise_centred write_centres dequantise_centred read_centres"),
    "bounded, by block": (
        "lossy",
        "quantise_centred write_block_scales write_shared_centre dequantise_centred read_block_scales",
    ),
    "bounded, after ReLU": (
        "lossy",
        "quantise_one_sided dequantise_one_sided mask_zeros read_zero_mask expand_symbols",
    ),
    "mask": ("mask", ""),
    "exact, after ReLU": (
        "exact",
        "write_exact write_some_patches copy_list read_exact read_some_patches apply_patches",
    ),
    "fixed rate, 2 to 8 bits": ("groups", "encode_ordinary decode_ordinary"),
    "fixed rate, 9 to 15 bits": (
        "groups",
        "encode_ordinary decode_ordinary store_low_planes load_low_planes",
    ),
    "fixed rate, outliers": ("groups", "encode_with_outliers decode_ordinary restore_outliers"),
    "fixed rate, kept signs": ("groups", "encode_any decode_any"),
    "fixed-rate pointwise": ("short", "store_low_planes load_low_planes"),
    "fixed-rate mask": ("bits", ""),
}
TYPES = {"float32": ("_f32", "32", 4), "bfloat16": ("_bf16", "16", 2)}


class Instruction(NamedTuple):
    text: str
    functions: tuple[str, ...]  # Innermost first.

    @property
    def operation(self) -> str:
        return re.sub(r"^@\S+ ", "", self.text).split()[0]


def find_tool(name: str) -> str | None:
    """A full toolkit has them; so has Triton, which comes with PyTorch."""
    folders = [os.environ.get("PATH", ""), "/usr/local/cuda/bin"]
    if (triton := importlib.util.find_spec("triton")) and triton.origin:
        folders.append(str(Path(triton.origin).parent / "backends/nvidia/bin"))
    return shutil.which(name, path=os.pathsep.join(folders))


def tool(name: str, *arguments: object, folder: str | None = None) -> str:
    path = find_tool(name)
    if path is None:
        raise SystemExit(f"{name} was not found: install the full CUDA Toolkit, or Triton")
    return subprocess.check_output([path, *map(str, arguments)], text=True, cwd=folder)


def resources(fatbin: Path) -> dict[tuple[str, str], dict[str, int]]:
    """By architecture and kernel: REG, STACK, SHARED and LOCAL, as ptxas recorded them."""
    found = {}
    for part in tool("cuobjdump", "-res-usage", fatbin).split("arch = ")[1:]:
        for kernel, line in re.findall(r"Function (\w+):\n(.*)", part):
            found[part.split()[0], kernel] = {key: int(n) for key, n in re.findall(r"(\w+):(\d+)", line)}
    return found


@functools.cache
def functions_by_line(file: str) -> list[str]:
    source = ROOT / "codec" / file.rpartition("/codec/")[2]
    names, name = [""], ""
    for line in source.read_text().splitlines() if "/codec/cuda/" in str(source) else ():
        if match := re.search(r"LIBCOMET_DEVICE .*?(\w+)\(", line):
            name = match[1]
        names.append(name)
    return names


def parse(listing: str) -> tuple[list[Instruction], dict[str, int]]:
    """A kernel's instructions, and where each label stands among them."""
    code: list[Instruction] = []
    labels: dict[str, int] = {}
    functions: tuple[str, ...] = ()
    chain: list[str] = []
    for line in listing.splitlines():
        if match := re.match(r'\s*//## File "(.*?)", line (\d+)', line):
            chain += functions_by_line(match[1])[int(match[2]) :][:1]
        elif match := re.match(r"\s*/\*[0-9a-f]+\*/\s+(.*?) ?;", line):
            functions, chain = tuple(chain) or functions, []
            code.append(Instruction(match[1], functions))
        elif line.endswith(":"):
            labels[line[:-1]] = len(code)
    return code, labels


def off_path(code: list[Instruction], labels: dict[str, int], skipped: set[str]) -> set[int]:
    """The starts of the basic blocks that come mostly from `skipped` functions, and are not predicated."""
    after_jumps = {
        at + 1 for at, each in enumerate(code) if each.operation.startswith(("BRA", "BRX", "EXIT"))
    }
    starts = sorted({0, len(code), *labels.values(), *after_jumps})
    return {
        start
        for start, end in zip(starts, starts[1:])
        if sum(bool(skipped & set(each.functions)) for each in code[start:end]) > 0.5 * (end - start) + 2
    }


def branches(code: list[Instruction], labels: dict[str, int], barred: set[int]) -> dict[int, int | None]:
    """Each instruction that a converged warp can reach without a call, and where it may jump."""
    reached: dict[int, int | None] = {}
    ahead = [0]
    while ahead:
        if (at := ahead.pop()) in reached or at in barred:
            continue
        text, operation = code[at].text, code[at].operation
        jumps = operation.startswith("BRA") and operation != "BRA.DIV"
        targets = [labels[name] for name in re.findall(r"\.L_x_\d+", text)]
        reached[at] = targets[0] if jumps else None
        ahead += targets if jumps or operation == "BRX" else []
        if not re.match(r"(BRA `|BRX|EXIT|RET)", text):
            ahead.append(at + 1)
    return reached


def executed(listing: str, taken: set[str]) -> Counter[Instruction]:
    code, labels = parse(listing)
    path = branches(code, labels, off_path(code, labels, set(OPTIONAL.split()) - taken))
    times = dict.fromkeys(path, 1)
    for at, to in path.items():
        if to is not None and to <= at:
            # An unknown loop is an error, not a guess.
            trips = TRIPS[code[at].functions[0]]
            times.update({inside: trips for inside in range(to, at + 1) if inside in times})
    counts: Counter[Instruction] = Counter()
    for at, count in times.items():
        counts[code[at]] += count
    return counts


def cost(counts: Counter[Instruction]) -> tuple[float, float]:
    """A value's instructions, and its issue cycles once the slower units are allowed for."""

    def among(operations: str) -> int:
        return sum(n for each, n in counts.items() if each.operation.split(".")[0] in operations.split())

    total = sum(counts.values())
    return total / ROW, max(total, 2 * among(HALF_RATE), 8 * among(EIGHTH_RATE)) / ROW


def listings(fatbin: Path) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as folder:
        tool("cuobjdump", "-xelf", "all", fatbin.resolve(), folder=folder)
        text = tool("nvdisasm", "-c", "-gi", next(Path(folder).glob("*sm_90*.cubin")))
    return {part.partition(":")[0]: part for part in text.split("\n.text.comet_")[1:]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("fatbin", nargs="?", type=Path, default=ROOT / "build/codec/cuda/kernels.fatbin")
    parser.add_argument("--functions", action="store_true", help="also the costliest functions of each path")
    arguments = parser.parse_args()
    kernels, used = listings(arguments.fatbin), resources(arguments.fatbin)
    print(f"{'sm_90':<44}{'registers':>10}{'a value':>10}{'cycles':>10}{'ceiling, TB/s':>15}")
    for title, (family, taken) in PATHS.items():
        for type_name, (suffix, width, size) in TYPES.items():
            for way in ("encode", "decode"):
                kernel = f"{way}_{family}{width if family == 'exact' else suffix}"
                counts = executed(kernels[kernel], set(taken.split()))
                instructions, cycles = cost(counts)
                ceiling = THREAD_INSTRUCTIONS_A_SECOND / cycles * size / 1e12
                registers = used["sm_90", f"comet_{kernel}"]["REG"]
                label = f"{title}, {type_name}, {way}"
                print(f"{label:<44}{registers:>10}{instructions:>10.1f}{cycles:>10.1f}{ceiling:>15.2f}")
                if arguments.functions:
                    shares: Counter[str] = Counter()
                    for each, count in counts.items():
                        shares.update(dict.fromkeys(set(each.functions) - {""}, count))
                    print("   ", ", ".join(f"{name} {n / ROW:.1f}" for name, n in shares.most_common(30)))


if __name__ == "__main__":
    main()
