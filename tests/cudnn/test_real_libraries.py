"""The hooks against NVIDIA's own headers and libraries, and against programs that have no use for them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from cudnn_support import BUILD, ROOT, SIMULATED, run

RECORDING = str(BUILD / "tests/cudnn/recording")
# What a parameter's declaration must hold, for each meaning that a signature can give it.
POINTER = r"void ?\*|float ?\*|CUdeviceptr"
SOURCE = rf"const ({POINTER})|CUdeviceptr src"
DECLARED = {
    "double_value": r"^double \w+$",
    "stream": "^CUstream ",
    "handle": "cudnnHandle_t|cublasHandle_t",
    "kernel": "CUfunction",
    "kernel_parameters": "kernelParams$",
    "kernel_extra": "extra$",
    "launch_configuration": "CUlaunchConfig",
    **dict.fromkeys(("read", "uploaded"), SOURCE),
    **dict.fromkeys(("read_and_written", "overwritten", "queried", "kept_elsewhere"), POINTER),
    **dict.fromkeys(("count_of_bytes", "count_of_16_bits", "count_of_32_bits"), "size_t"),
    "grants": "CUmemAccessDesc",
    "count_of_grants": "size_t",
    "copy_2d": "MEMCPY2D",
    "copy_3d": "MEMCPY3D",
    "tensor_descriptor": "cudnnTensorDescriptor_t",
    "filter_descriptor": "cudnnFilterDescriptor_t",
    "beta": r"\*beta(DataDiff)?$",
    "weight_beta": "betaParamDiff",
    "activation_descriptor": "ActivationDescriptor",
    "pooling_descriptor": "PoolingDescriptor",
    "batch_norm_mode": "BatchNormMode",
    "batch_norm_fusion": "BatchNormOps",
    "input": r"\*x(Data)?$",
    "output": r"\*y(Data)?$",
    "weights": r"\*(w|bnScale(Data)?)$",
    "input_gradient": r"\*dx(Data)?$",
    "output_gradient": r"\*dy(Data)?$",
    "weight_gradient": r"\*(dw|dBnScale\w+)$",
    "inverse_deviation": "savedInvVariance",
}
# Every parameter of these kinds must be marked, or the call would be misread.
ALWAYS_MARKED = ("double_value", "stream")


def declarations():
    """The parameters of each function in NVIDIA's headers."""
    cuda, cudnn = (
        Path(os.environ.get(f"LIBCOMET_{name}_INCLUDE", "/usr/local/cuda/include"))
        for name in ("CUDA", "CUDNN")
    )
    files = [
        cuda / "cuda.h",
        cuda / "cublas_api.h",
        *(cudnn / f"cudnn_{part}.h" for part in ("graph", "ops", "cnn")),
    ]
    text = re.sub(r"(?s)/\*.*?\*/|//[^\n]*", "", "".join(file.read_text(errors="replace") for file in files))
    found = {}
    for name, parameters in re.findall(r"(?:CUDAAPI|WINAPI)\s+(\w+)\s*\(([^()]*)\);", text):
        found.setdefault(name, [each.strip() for each in parameters.split(",")])
    return found


def signatures():
    """The name and the meaning of each parameter, by function."""
    table = (ROOT / "interposer/cuda/calls/signatures.cpp").read_text()
    rows = re.findall(r'(?s)\{"(\w+)",\s+\{(\{.*?\})\}\},', table)
    assert len(rows) == table.count('\n  {"') > 70
    return {function: re.findall(r'\{"(\w+)"(?:, (\w+))?\}', row) for function, row in rows}


def test_every_signature_agrees_with_the_headers():
    declared = declarations()
    for function, parameters in signatures().items():
        # cuda.h turns a name into its latest form by a macro; cuBLAS declares that form itself.
        real = declared.get(function) or declared[f"{function}_v2"]
        assert [name for name, _ in parameters] == [re.search(r"\w+$", each)[0] for each in real], function
        for (_, meaning), declaration in zip(parameters, real):
            assert not meaning or re.search(DECLARED[meaning], declaration), (function, declaration)
            for needed in ALWAYS_MARKED:
                assert meaning == needed or not re.search(DECLARED[needed], declaration), (
                    function,
                    declaration,
                )


@pytest.mark.parametrize("linked", ["shared", "static"])
def test_the_real_runtime_resolves_the_driver_through_the_hooks(linked):
    command = (BUILD / f"tests/cudnn/real_{linked}", "malloc")
    plain, tapped = (run(*command, policy=policy, libraries=RECORDING) for policy in (None, ""))
    assert plain.numbers("status") == tapped.numbers("status") and not tapped.log
    assert "libcomet" not in plain.output
    resolved = re.findall(r"resolved (\w+) \d+ (\d) (\S+)", tapped.output)
    touching = [
        each
        for each in resolved
        if re.match(r"cu(Memcpy|Memset|Launch(?!Host)|Mem(Alloc|Free)(Async)?$)", each[0])
    ]
    assert len(touching) > 50 and {flags for _, flags, _ in touching} == {"0", "2"}
    assert [each for each in touching if each[2] != "libcomet.so"] == []


def test_real_descriptors_are_read_correctly():
    command = (BUILD / "tests/cudnn/real_shared", "descriptors")
    tapped = run(*command, policy="", libraries=RECORDING, LIBCOMET_LOG="debug")
    assert tapped.numbers("status") == run(*command, libraries=RECORDING).numbers("status")
    x, half = "2x3x8x8 in 1536 bytes", "2x5x6x6 in 720 bytes"
    assert re.findall(r"debug: (.*)", tapped.log) == [
        f"Convolution forward, x {x}, y {half} overwritten",
        f"Convolution backward, x {x} as convolution, dy 2x3x8x8 in 0 bytes, "
        "dw 5x3x3x3 in 540 bytes added to",
        f"BatchNorm backward, x {x} as batch_norm, dy {x}, dx {half} overwritten, "
        "dw 1x3x1x1 in 12 bytes added to",
        f"BatchNorm backward, x {x} as delicate",  # For each activation.
        f"BatchNorm backward, x {x} as batch_norm",  # Persistent.
        f"BatchNorm backward, x {x} as delicate",  # With a fused activation.
        f"Activation backward, y {x} as interval, x {x} as delicate",
        f"Activation backward, y {x} as interval, x {x} as interval",  # In place.
        f"Activation backward, y {x} as smooth, x {x} as smooth",
        f"Activation backward, y {x} as smooth, x {x} as smooth",
        f"Activation backward, y {x} as delicate, x {x} as delicate",
        f"Activation backward, y {x} as delicate, x {x} as delicate",
        f"Pooling backward, y {x} as delicate, x {x} as delicate",
        f"Pooling backward, y {x} as shape, x {x} as shape",
    ]


def test_real_backend_descriptors_are_read_correctly():
    command = (BUILD / "tests/cudnn/real_shared", "backend")
    tapped = run(*command, policy="", libraries=RECORDING, LIBCOMET_LOG="debug")
    assert tapped.numbers("status") == run(*command, libraries=RECORDING).numbers("status")
    x, w, y = "2x3x8x8 in 768 bytes", "5x3x3x3 in 270 bytes", "2x5x8x8 in 1280 bytes"
    assert re.findall(r"debug: (.*)", tapped.log) == [
        f"Convolution forward, x {x}, w {w}, y {y} overwritten",
        f"Convolution backward, w {w}, dy {y}, dx {x}",
        f"Convolution backward, x {x} as convolution, dy {y}, dw {w} added to",
    ]


def test_a_local_driver_is_reached_with_every_argument():
    script = (
        "import ctypes\n"
        "driver = ctypes.CDLL('libcuda.so.1')\n"
        "print(driver.cuLaunchKernel(*range(1, 12)), driver.cuMemsetD2D8Async(*range(1, 7)))\n"
        "print('comet_core' in open('/proc/self/maps').read())"
    )
    done = run(sys.executable, "-c", script, policy="", libraries=RECORDING)
    assert done.output.split() == ["19", "21", "False"]


def test_it_exports_no_name_but_dlsym_and_its_own():
    listing = subprocess.check_output(["nm", "-D", "--defined-only", BUILD / "libcomet.so"], text=True)
    assert {line.split()[-1] for line in listing.splitlines()} == {"dlsym", "comet_switchboard"}


@pytest.mark.parametrize("trains", [False, True])
def test_a_library_may_keep_functions_in_variables_of_their_names(tmp_path, trains):
    """As cuew does. Where the tap runs, it also rewrites imports, and must leave these alone."""
    hooks = (ROOT / "interposer/cuda/hooks/hooks.hpp").read_text()
    names = sorted(set(re.findall(r"[(,] ((?:cu|nccl)\w+),", hooks)) - {"cudnn", "cublas"})
    assert len(names) > 80
    (tmp_path / "wrangler.c").write_text(
        "".join(f"void* {name};\n" for name in names)
        + "void fill(void* value) {"
        + "".join(f"{name} = value;" for name in names)
        + "}"
    )
    (tmp_path / "user.c").write_text(
        "".join(f"extern void* {name};\n" for name in names)
        + "int count(void* value) { return 0"
        + "".join(f"+ ({name} == value)" for name in names)
        + "; }"
    )
    (tmp_path / "main.c").write_text(
        "#include <dlfcn.h>\n#include <stdio.h>\nvoid fill(void*); int count(void*);\n"
        "int main(int n, char** a) { void* at;\n"
        '  dlsym(dlopen("libwrangler.so", RTLD_NOW), "cuLaunchKernel");\n'
        '  if (n > 1) { dlopen("libcudnn.so.9", RTLD_NOW | RTLD_DEEPBIND);\n'
        '    ((int (*)(void**, size_t))dlsym(dlopen("libcudart.so", RTLD_NOW), "cudaMalloc"))(&at, 1); }\n'
        '  fill(a); printf("%d", count(a)); }'
    )
    build = "gcc -shared -fPIC -o libwrangler.so wrangler.c && gcc -shared -fPIC -o libuser.so user.c"
    subprocess.run(f"{build} && gcc main.c -L. -luser -lwrangler", shell=True, cwd=tmp_path, check=True)
    done = run(tmp_path / "a.out", *["trains"] * trains, policy="", libraries=f"{tmp_path}:{SIMULATED}")
    assert (done.output, done.log) == (str(len(names)), "")


@pytest.mark.parametrize("flags", [["-O0"], ["-O2"], ["-O1", "-fsanitize=address"]])
def test_dlsym_keeps_its_caller(tmp_path, flags):
    """RTLD_NEXT from inside a library must skip that library, and RTLD_DEFAULT must see its local scope."""
    (tmp_path / "inner.c").write_text(
        "#define _GNU_SOURCE\n#include <dlfcn.h>\n"
        'int atoi(const char* s) { return 1 + ((int (*)(const char*))dlsym(RTLD_NEXT, "atoi"))(s); }\n'
        'int probe(void) { return dlsym(RTLD_DEFAULT, "probe") ? 10 : 0; }\n'
    )
    (tmp_path / "main.c").write_text(
        "#include <dlfcn.h>\n#include <stdio.h>\n"
        "int main(int n, char** a) { void* h = dlopen(a[1], RTLD_NOW); int stale = dlerror() != 0;\n"
        '  int (*parse)(const char*) = dlsym(h, "atoi"), (*probe)(void) = dlsym(h, "probe");\n'
        '  printf("%d %d %d ", stale, parse("41"), probe());\n'
        '  int missing = !dlsym(h, "cuLaunchKernel"); printf("%d %d", missing, dlerror() != 0); }\n'
    )
    subprocess.run(["gcc", "-O0", "-shared", "-fPIC", "-o", "inner.so", "inner.c"], cwd=tmp_path, check=True)
    subprocess.run(["gcc", *flags, "-o", "main", "main.c"], cwd=tmp_path, check=True)
    # GCC's sanitizers before version 14 crash at start on kernels that randomise 32 bits of an address.
    fixed = ["/usr/bin/setarch", "-R"] if subprocess.call("setarch -R true", shell=True) == 0 else []
    done = run(
        *fixed,
        tmp_path / "main",
        tmp_path / "inner.so",
        policy="",
        ASAN_OPTIONS="verify_asan_link_order=0:detect_leaks=0",
    )
    assert done.output == "0 42 10 1 1"


@pytest.mark.parametrize("versioned", ["", "int getpid(void); int uses_libc(void) { return getpid(); }"])
def test_a_later_preload_that_hooks_dlsym_keeps_its_turn(tmp_path, versioned):
    (tmp_path / "other.c").write_text(
        "void* dlsym(void* h, const char* s) { return *s == 'a' ? (void*)s : 0; }" + versioned
    )
    (tmp_path / "main.c").write_text(
        '#include <dlfcn.h>\n#include <stdio.h>\nint main(void) { puts(dlsym(0, "answered")); }'
    )
    subprocess.run(
        "gcc -shared -fPIC -o other.so other.c && gcc main.c", shell=True, cwd=tmp_path, check=True
    )
    done = run(tmp_path / "a.out", LD_PRELOAD=f"{BUILD}/libcomet.so:{tmp_path}/other.so")
    assert done.output == "answered\n"


def test_a_python_process_gets_this_tap_only_when_it_is_named():
    script = (
        "import ctypes\n"
        "runtime, cudnn, at = ctypes.CDLL('libcudart.so'), ctypes.CDLL('libcudnn.so.9'), ctypes.c_void_p()\n"
        "assert runtime.cudaMalloc(ctypes.byref(at), 20_000) == 0\n"
        "runtime.cudaDeviceSynchronize()"
    )
    peaks = [
        run(sys.executable, "-c", script, policy=each, libraries=SIMULATED).numbers("simulated_peak")
        for each in ("", "tap: cuda")
    ]
    assert peaks == [[20_480], [0]]  # The tap gives pages at the first use.


@pytest.mark.parametrize(("tap", "expected"), [("auto", "True None True"), ("cuda", "False 1 False")])
def test_pytorch_gets_one_tap(tap, expected):
    script = (
        "import ctypes, torch, comet_runtime\n"
        "torch.randn(1 << 16, requires_grad=True).relu().sum().backward()\n"
        "libc = ctypes.CDLL(None); libc.getenv.restype = ctypes.c_char_p\n"
        "uncached = libc.getenv(b'PYTORCH_NO_CUDA_MEMORY_CACHING')\n"
        "launch = ctypes.cast(ctypes.CDLL('libcuda.so.1').cuLaunchKernel, ctypes.c_void_p).value\n"
        "spans = [line.split()[0].split('-') for line in open('/proc/self/maps') if 'libcuda.so' in line]\n"
        "is_real = any(int(low, 16) <= launch < int(high, 16) for low, high in spans)\n"
        "print(comet_runtime.stats()['tensors_stored'] > 0, uncached and uncached.decode(), is_real)"
    )
    done = run(sys.executable, "-c", script, policy=f"tap: {tap}", libraries=RECORDING)
    assert done.output.splitlines()[-1] == expected
