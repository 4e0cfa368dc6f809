"""Makes the tap take CPU tensors for those of CUDA device 0, on the simulated driver.

The kernels, the device, PyTorch's allocator and the tap are the real ones. PyTorch's streams and graphs are
stand-ins that note what is asked of them. Where the tap reads a value through PyTorch, that counts as a wait.
"""

import contextlib
import ctypes
import sys
import threading

import torch

log = []  # Of a launch: its work, its stream, and the stream for which PyTorch would allocate.
capturing = False
allocator = "native"
pinned = set()  # Addresses.
_current = threading.local()
_driver = None
_reads = 0
_listeners = []
_Observer = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_char_p)


class Stream:
    def __init__(self, name, handle=None):
        if handle is None:
            context, created = ctypes.c_void_p(), ctypes.c_void_p()
            _driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
            _driver.cuCtxPushCurrent_v2(context)
            assert _driver.cuStreamCreate(ctypes.byref(created), 1) == 0
            _driver.cuCtxPopCurrent_v2(ctypes.byref(context))
            handle = created.value
        self.name, self.cuda_stream = name, handle

    def wait_stream(self, other):
        log.append(("wait", self.name, other.name))


_default = Stream("default", 0)


def current_stream(_device=None):
    return getattr(_current, "stream", _default)


@contextlib.contextmanager
def stream(chosen):
    before, _current.stream = current_stream(), chosen
    try:
        yield
    finally:
        _current.stream = before


def synchronize():
    context = ctypes.c_void_p()
    _driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    _driver.cuCtxPushCurrent_v2(context)
    assert _driver.cuStreamSynchronize(None) == 0
    _driver.cuCtxPopCurrent_v2(ctypes.byref(context))


def calls():
    return _driver.comet_calls()


def waits():
    return _driver.comet_waits() + _reads


@_Observer
def _hear(function, kernel):
    for work in ("encode", "decode"):
        if kernel and work in kernel.decode():
            log.append((work, _driver.comet_launch_stream(), current_stream().cuda_stream))
    if function.endswith(b"Synchronize"):
        for listener in _listeners:
            listener()


def on_wait(listener):
    _listeners.append(listener)


def _count_as_wait(name):
    read = getattr(torch.Tensor, name)

    def counted(tensor, *arguments, **options):
        global _reads
        by_tap = sys._getframe(1).f_globals["__name__"].startswith("comet_runtime")
        to_host = name != "to" or "cpu" in (*arguments, options.get("device"))
        # The tap's only tensors of integers are a compiled graph's handles, which are on the host.
        if by_tap and to_host and tensor.dtype is not torch.int64:
            _reads += 1
            for listener in _listeners:
                listener()
        return read(tensor, *arguments, **options)

    setattr(torch.Tensor, name, counted)


def install(build, with_driver=True):
    from comet_runtime._hooks import cuda

    global _driver
    if with_driver:
        _driver = ctypes.CDLL(str(build / "tests/cuda/simulator/libcuda.so.1"))
        _driver.comet_simulate_on_host(ctypes.c_uint64(1))
        _driver.comet_launch_stream.restype = ctypes.c_uint64
        _driver.comet_hear_of_calls(_hear)
    for name in ("__bool__", "__float__", "__int__", "cpu", "item", "numpy", "to", "tolist"):
        _count_as_wait(name)
    cuda.index_of = lambda device: 0
    cuda.capacity = lambda _index: 1 << 30
    torch._C._cuda_getCurrentRawStream = lambda _device: current_stream().cuda_stream
    torch._C._cuda_isCurrentStreamCapturing = lambda: capturing
    torch.cuda.current_stream, torch.cuda.stream = current_stream, stream
    torch.cuda.is_current_stream_capturing = lambda: capturing
    torch.cuda.is_initialized = lambda: True
    torch.cuda.get_allocator_backend = lambda: allocator
    torch.Tensor.is_pinned = lambda tensor: tensor.data_ptr() in pinned
    torch.cuda.max_memory_allocated = lambda _device: 12345
    figures = {"all": {"current": 0, "peak": 0}}
    names = "allocated_bytes", "reserved_bytes", "inactive_split_bytes"
    torch.cuda.memory_stats_as_nested_dict = lambda _index: dict.fromkeys(names, figures)
    torch.cuda.mem_get_info = lambda _index: (1 << 30, 1 << 30)
    torch.Tensor.record_stream = lambda _tensor, used_on: log.append(("record", used_on.name))
