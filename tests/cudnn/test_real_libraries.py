"""The hooks against NVIDIA's own headers and libraries, and against programs that have no use for them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from cudnn_support import BUILD, ROOT, SIMULATED, run

RECORDING = str(BUILD / "tests/cudnn/recording")
HOOKS = re.findall(
    r'\((?:X, |\w+, )(\w+), (\w*), \d+, \w+, "(.+)"\)', (ROOT / "interposer/cuda/hooks/hooks.hpp").read_text()
)
# What a parameter's declaration must hold, for each letter of a signature.
POINTER = r"void ?\*|float ?\*|CUdeviceptr"
DECLARED = {
    **dict.fromkeys("rwqotP", POINTER),
    **dict.fromkeys("124", "size_t"),
    "s": "CUstream",
    "h": "cudnnHandle_t",
    "H": "cublasHandle_t",
    "S": "MEMCPY2D",
    "T": "MEMCPY3D",
    "d": "cudnnTensorDescriptor_t",
    "F": "cudnnFilterDescriptor_t",
    "b": r"\*beta(DataDiff)?$",
    "B": "betaParamDiff",
    "A": "ActivationDescriptor",
    "L": "PoolingDescriptor",
    "M": "BatchNormMode",
    "O": "BatchNormOps",
    **dict.fromkeys("xcni", r"\*x(Data)?$"),
    "y": r"\*y(Data)?$",
    "a": r"\*y$",
    "p": r"\*[xy]$",
    "g": r"\*dy(Data)?$",
    "e": r"\*dx(Data)?$",
    "k": r"\*(w|bnScale(Data)?)$",
    "f": r"\*(dw|dBnScale\w+)$",
    "v": "savedInvVariance",
    "-": "",
}


def test_every_signature_agrees_with_the_headers():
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
    declarations = {}
    for name, parameters in re.findall(r"(?:CUDAAPI|WINAPI)\s+(\w+)\s*\(([^()]*)\);", text):
        declarations.setdefault(name, [each.strip() for each in parameters.split(",")])
    assert len(HOOKS) > 70
    for name, suffix, signature in HOOKS:
        if name == "cuGetProcAddress":
            continue
        found = declarations.get(name + suffix if name.startswith("cublas") else name)
        words = [each for each in found if not re.fullmatch(r"double \w+", each)]
        assert len(words) == len(signature), name
        for letter, parameter in zip(signature, words):
            assert re.search(DECLARED[letter], parameter), (name, letter, parameter)
            assert letter == "s" or not parameter.startswith("CUstream "), name
            assert letter not in "rt" or "const" in parameter or "src" in parameter, (name, parameter)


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
        f"Convolution backward, c {x} as convolution, g 2x3x8x8 in 0 bytes, f 5x3x3x3 in 540 bytes added to",
        f"BatchNorm backward, n {x} as batch_norm, g {x}, e {half} overwritten, "
        "f 1x3x1x1 in 12 bytes added to",
        f"Activation backward, a {x} as interval, i {x}",
        f"Activation backward, a {x} as smooth, i {x} as smooth",
        f"Activation backward, a {x}, i {x}",
        f"Pooling backward, p {x}",
        f"Pooling backward, p {x} as shape",
    ]


def test_real_backend_descriptors_are_read_correctly():
    command = (BUILD / "tests/cudnn/real_shared", "backend")
    tapped = run(*command, policy="", libraries=RECORDING, LIBCOMET_LOG="debug")
    assert tapped.numbers("status") == run(*command, libraries=RECORDING).numbers("status")
    x, w, y = "2x3x8x8 in 768 bytes", "5x3x3x3 in 270 bytes", "2x5x8x8 in 1280 bytes"
    assert re.findall(r"debug: (.*)", tapped.log) == [
        f"Convolution forward, x {x}, k {w}, y {y} overwritten",
        f"Convolution backward, k {w}, g {y}, e {x}",
        f"Convolution backward, c {x} as convolution, g {y}, f {w} added to",
    ]


def test_exported_names_reach_a_local_driver_with_every_argument():
    script = (
        "import ctypes\n"
        "everything = ctypes.CDLL(None)\n"
        "print(everything.cuLaunchKernel(*range(1, 12)))\n"
        "driver = ctypes.CDLL('libcuda.so.1')\n"
        "for each in (everything, driver):\n"
        "    print(each.cuLaunchKernel(*range(1, 12)), each.cuMemsetD2D8Async(*range(1, 7)))\n"
        "print(hasattr(everything, 'cudnnPoolingForward'), 'comet_core' in open('/proc/self/maps').read())"
    )
    done = run(sys.executable, "-c", script, policy="", libraries=RECORDING)
    assert done.output.split() == ["3", "19", "21", "19", "21", "False", "False"]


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
    assert peaks == [[20_000], [0]]  # The tap gives pages at the first use.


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
