"""A stand-in for NVIDIA's driver, under the real cuda-bindings: `pytest -p helpers.mock_cuda`.

It cannot be unloaded, so it needs a process of its own. Device memory is host memory. A stream
runs nothing until something waits for it, so a missing wait gives stale values. Kernels run on CPU
threads from NVPTX's LLVM IR, which also stands in for NVRTC's cubin once that has been loaded.
"""

import ctypes
import itertools
import re
import subprocess
import tempfile
import threading
import traceback
from collections import deque
from ctypes import c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from cuda.bindings.driver import CUdevice_attribute, CUresult
from helpers import gpus, llvm_gpus

import tenloom as tl
from tenloom.driver.gpu.module import GpuModule
from tenloom.runtime.gpu.driver import Geometry

# The bindings find every function through this one.
_LIBRARY = """
void *(*find)(const char *);
int cuGetProcAddress_v2(const char *name, void **out, int version, long flags, int *status) {
    *out = find(name);
    return 0;
}
"""
LEGACY, DEVICES, STATIC_BYTES, SHARED_BYTES = 1, 2, 48 * 1024, 64 * 1024
_LIMITS = {
    "COMPUTE_CAPABILITY_MAJOR": 7,
    "COMPUTE_CAPABILITY_MINOR": 5,
    "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": SHARED_BYTES,
    **{f"MAX_BLOCK_DIM_{x}": n for x, n in zip("XYZ", (1024, 1024, 64), strict=True)},
    **{f"MAX_GRID_DIM_{x}": n for x, n in zip("XYZ", (2**31 - 1, 65535, 65535), strict=True)},
}

misuses = []  # What the real driver would have refused, or silently got wrong.
failures = {}  # The status that a function is to return, by its name.
version = 13_000
allocations, modules, events = {}, {}, {}
_functions, _streams, _entries = {}, {}, {}
_handles = itertools.count(0x7F00_0000_1000, 16)
_lock = threading.RLock()


class _Thread(threading.local):
    def __init__(self):
        self.contexts, self.loading, self.has_just_waited = [], None, False


thread = _Thread()


class Stream:
    """A non-blocking stream: only events order it with the legacy one."""

    def __init__(self, device=0, handle=None):
        self.handle, self.queue, self.done = handle or next(_handles), deque(), 0
        _streams[device, self.handle] = self

    def mark(self):
        """A function that runs what is queued now."""
        return partial(self._run_to, self.done + len(self.queue))

    def _run_to(self, count):
        while self.done < count:
            self.done += 1
            self.queue.popleft()()


for _device in range(DEVICES):
    Stream(_device, LEGACY)


def stream(handle, device=None):
    return _streams[_current() if device is None else device, handle]


def _current():
    assert thread.contexts, "no context is current"
    return thread.contexts[-1] - 0x100


def _put(address, kind, value):
    kind.from_address(address).value = value


def _make(address, table, thing):
    handle = next(_handles)
    table[handle] = thing
    _put(address, c_void_p, handle)


def _require_memory(address, size):
    assert any(
        0 <= address - start <= len(x.bytes) - size and x.device == _current()
        for start, x in list(allocations.items())
    ), "the address is not in this device's memory"


def entry(*types):
    def register(function):
        def guarded(*args):
            with _lock:
                try:
                    status = failures.get(function.__name__) or function(*args)
                except Exception:
                    misuses.append(traceback.format_exc())
                    status = "INVALID_VALUE"
                if not function.__name__.endswith("Current"):
                    thread.has_just_waited = function.__name__ == "cuCtxSynchronize"
            return int(getattr(CUresult, f"CUDA_ERROR_{status}")) if status else 0

        _entries[function.__name__.encode()] = ctypes.CFUNCTYPE(c_int, *types)(guarded)

    return register


@entry(c_void_p)
def cuDriverGetVersion(out):
    _put(out, c_int, version)


@entry(c_uint)
def cuInit(flags):
    assert flags == 0


_TEXT = ctypes.create_string_buffer(b"the driver's own words")


@entry(c_int, c_void_p)
def cuGetErrorString(status, out):
    _put(out, c_void_p, ctypes.addressof(_TEXT))


@entry(c_void_p)
def cuDeviceGetCount(out):
    _put(out, c_int, DEVICES)


@entry(c_void_p, c_int)
def cuDeviceGet(out, number):
    assert 0 <= number < DEVICES
    _put(out, c_int, number)


@entry(c_void_p, c_int, c_int)
def cuDeviceGetAttribute(out, name, device):
    _put(out, c_int, _LIMITS[CUdevice_attribute(name).name.removeprefix("CU_DEVICE_ATTRIBUTE_")])


@entry(c_void_p, c_int)
def cuDevicePrimaryCtxRetain(out, device):
    _put(out, c_void_p, 0x100 + device)


@entry(c_void_p)
def cuCtxPushCurrent(context):
    thread.contexts.append(context)


@entry(c_void_p)
def cuCtxPopCurrent(out):
    _put(out, c_void_p, thread.contexts.pop())


@entry()
def cuCtxSynchronize():
    for (device, _), each in reversed(list(_streams.items())):
        if device == _current():
            each.mark()()


@entry(c_void_p)
def cuStreamSynchronize(handle):
    stream(handle).mark()()


@entry(c_void_p, c_size_t)
def cuMemAlloc(out, size):
    assert size
    if size > 2**30:
        return "OUT_OF_MEMORY"
    block = np.full(size + 256, 0xFF, "uint8")
    block = block[-block.ctypes.data % 256 :][:size]
    allocations[block.ctypes.data] = SimpleNamespace(bytes=block, device=_current())
    _put(out, c_uint64, block.ctypes.data)


def _require_idle():
    """Or just waited for: another thread may have queued work of its own since then."""
    is_busy = any(x.queue for (device, _), x in _streams.items() if device == _current())
    assert not is_busy or thread.has_just_waited


@entry(c_uint64)
def cuMemFree(address):
    _require_idle()
    assert allocations.pop(address).device == _current()


def _copy(target, source, size, handle, *on_device):
    for address in on_device:
        _require_memory(address, size)
    stream(handle).queue.append(partial(ctypes.memmove, target, source, size))


@entry(c_uint64, c_void_p, c_size_t, c_void_p)
def cuMemcpyHtoDAsync(target, source, size, handle):
    _copy(target, source, size, handle, target)


@entry(c_void_p, c_uint64, c_size_t, c_void_p)
def cuMemcpyDtoHAsync(target, source, size, handle):
    _copy(target, source, size, handle, source)


@entry(c_uint64, c_uint64, c_size_t, c_void_p)
def cuMemcpyDtoDAsync(target, source, size, handle):
    _copy(target, source, size, handle, target, source)


@entry(c_void_p, c_uint)
def cuEventCreate(out, flags):
    _make(out, events, SimpleNamespace(device=_current(), wait=lambda: None))


@entry(c_void_p, c_void_p)
def cuEventRecord(event, handle):
    assert events[event].device == _current()
    events[event].wait = stream(handle).mark()


@entry(c_void_p, c_void_p, c_uint)
def cuStreamWaitEvent(handle, event, flags):
    stream(handle).queue.append(events[event].wait)


@entry(c_void_p)
def cuEventDestroy(event):
    del events[event]


@entry(c_void_p, c_void_p, c_uint, ctypes.POINTER(c_int), ctypes.POINTER(c_void_p))
def cuModuleLoadDataEx(out, image, count, options, values):
    module, given = thread.loading, dict(zip(options[:count], values[:count], strict=True))
    if ctypes.string_at(image, 4) != b"\x7fELF":
        assert ctypes.string_at(image).decode() == module.ptx
        if int(re.search(r"\.target sm_(\d+)", module.ptx)[1]) > 75:
            complaint = b"SM version specified by .target is higher\0"
            assert len(complaint) <= given[6]  # The error log's size, and then its address.
            ctypes.memmove(given[5], complaint, len(complaint))
            return "INVALID_PTX"
    module.device = _current()
    _make(out, modules, module)


@entry(c_void_p)
def cuModuleUnload(module):
    _require_idle()
    del modules[module]


@entry(c_void_p, c_void_p, c_char_p)
def cuModuleGetFunction(out, module, name):
    symbol, ptx = name.decode(), modules[module].ptx
    params = re.search(rf"\.entry {symbol}\((.*?)\)", ptx, re.DOTALL)[1]
    types = [getattr(ctypes, f"c_uint{x}") for x in re.findall(r"\.param \.[a-z](\d+)", params)]
    types = [
        {"f32": ctypes.c_float, "f64": ctypes.c_double}.get(kind, word)
        for kind, word in zip(modules[module].kinds[symbol], types, strict=True)
    ]
    static = sum(map(int, re.findall(r"\.shared .*\[(\d+)\]", ptx)))
    function = SimpleNamespace(module=module, symbol=symbol, types=types, static=static)
    function.dynamic = STATIC_BYTES - static
    _make(out, _functions, function)


@entry(c_void_p, c_int, c_void_p)
def cuFuncGetAttribute(out, name, function):
    _put(out, c_int, {0: 1024, 1: _functions[function].static}[name])


@entry(c_void_p, c_int, c_int)
def cuFuncSetAttribute(function, name, value):
    assert name == 8 and _functions[function].static + value <= SHARED_BYTES
    _functions[function].dynamic = value


@entry(c_void_p, *[c_uint] * 7, c_void_p, ctypes.POINTER(c_void_p), c_void_p)
def cuLaunchKernel(handle, *args):
    function, (shared, queue, params, extra) = _functions[handle], args[6:]
    module, geometry = modules[function.module], Geometry(args[:3], args[3:6], shared)
    assert module.device == _current() and extra is None
    assert all(args[:6]) and shared <= function.dynamic
    passed = [kind(kind.from_address(params[n]).value) for n, kind in enumerate(function.types)]
    stream(queue).queue.append(partial(module.launch, function.symbol, geometry, passed))


def _load(self, driver, load=GpuModule._load):
    """Tell the mock which IR goes with the image that it is about to be given."""
    is_cuda = self._target.kind.base == "cuda"
    limit = f"-max_shared_memory_per_block={SHARED_BYTES}"
    twin = tl.build(self._function, target=f"nvptx {limit}") if is_cuda else self
    llvm_ir, symbols = twin.get_source("ll"), [kernel.symbol for kernel in self._kernels]
    floats = {"float": "f32", "double": "f64"}
    heads = dict(re.findall(r"ptx_kernel void @(\w+)\((.*)\)", llvm_ir))
    thread.loading = SimpleNamespace(
        ptx=gpus.ptx(self) if is_cuda else self.get_source("ptx"),
        kinds={
            symbol: [floats.get(x) for x in re.findall(r"(\w+)[^%]*%[^,]*,? ?", heads[symbol])]
            for symbol in symbols
        },
        launch=llvm_gpus.load(llvm_ir, "nvptx", symbols),
    )
    return load(self, driver)


@ctypes.CFUNCTYPE(c_void_p, c_char_p)
def _find(name):
    return ctypes.cast(_entries.get(name), c_void_p).value


def pytest_configure():
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/libcuda.so.1"
        command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o", path]
        subprocess.run(command, input=_LIBRARY, text=True, check=True)
        c_void_p.in_dll(ctypes.CDLL(path), "find").value = ctypes.cast(_find, c_void_p).value
    GpuModule._load = _load


@pytest.fixture(autouse=True)
def _driver_is_used_properly():
    yield
    failures.clear()
    found, misuses[:] = misuses[:], []
    assert not found, "\n".join(found)
    assert not thread.contexts and not events
