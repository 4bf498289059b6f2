"""A stand-in for NVIDIA's driver, under the real cuda-bindings: `pytest -p helpers.mock_cuda`.

It cannot be unloaded, so it needs a process of its own. Device memory is host memory, and
`mock_streams` has the rules of order. Kernels run on the CPU from NVPTX's LLVM IR, which also
stands in for NVRTC's cubin once that has been loaded.
"""

import ctypes
import re
import subprocess
import tempfile
import threading
import traceback
from collections import Counter
from ctypes import c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from cuda.bindings.driver import CUdevice_attribute, CUresult
from helpers import llvm_gpus, mock_streams
from helpers.mock_streams import DEVICES, Allocation, allocation_at, allocations, handles, streams

import tenloom as tl
from tenloom.codegen.llvm import compile_ir
from tenloom.codegen.llvm.gpu.kernel import emit_gpu
from tenloom.driver.gpu.module import _Variant
from tenloom.runtime.support.jit import load_object

STATIC_BYTES, SHARED_BYTES, TOTAL_BYTES, RELAXED = 48 * 1024, 64 * 1024, 2**30, 2
_LIMITS = {
    "COMPUTE_CAPABILITY_MAJOR": 8,
    "COMPUTE_CAPABILITY_MINOR": 0,
    "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": SHARED_BYTES,
    **{f"MAX_BLOCK_DIM_{x}": n for x, n in zip("XYZ", (1024, 1024, 64), strict=True)},
    **{f"MAX_GRID_DIM_{x}": n for x, n in zip("XYZ", (2**31 - 1, 65535, 65535), strict=True)},
}

_C_SIZES = {"char": 1, "short": 2, "int": 4, "unsigned": 4, "float": 4, "long": 8, "double": 8}
_IMPORTS = {
    **{f"shim.read.ptx.sreg.{x}.{axis}": f"{x}_{axis}" for x in ("tid", "ctaid") for axis in "xyz"},
    **dict.fromkeys(["shim.barrier.cta.sync.all", "shim.barrier.cta.sync.aligned.all"], "barrier"),
    "shim.shfl.sync.bfly.i32": "shuffle",
    "shim.instruction": "instruction",
    "tl_dynamic_shared": "dynamic_shared",
}

misuses = []  # What the real driver would have refused, or silently got wrong.
failures = {}  # The status that a function is to return, by its name.
version = 13_000
calls = Counter()  # By name. A "wait" is any call that may block until a stream has caught up.
modules, events, locked, _functions, _entries = {}, {}, {}, {}, {}
_lock = threading.RLock()


class _Thread(threading.local):
    def __init__(self):
        self.contexts, self.loading, self.capture_mode = [], None, 0


thread = _Thread()


def stream(handle, device=None):
    return streams[_current() if device is None else device, handle]


def _require_no_capture():
    is_safe = thread.capture_mode == RELAXED or not mock_streams.is_any_capturing()
    assert is_safe, "this call ends the capture of a graph"


def _current():
    assert thread.contexts, "no context is current"
    return thread.contexts[-1] - 0x100


def _put(address, kind, value):
    kind.from_address(address).value = value


def _make(address, table, thing):
    handle = next(handles)
    table[handle] = thing
    _put(address, c_void_p, handle)


def entry(*types):
    def register(function):
        def guarded(*args):
            with _lock:
                calls[function.__name__] += 1
                try:
                    status = failures.get(function.__name__) or function(*args)
                except Exception:
                    misuses.append(traceback.format_exc())
                    status = "INVALID_VALUE"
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


@entry(c_void_p, c_int, c_int)
def cuDeviceGetName(out, length, device):
    ctypes.memmove(out, b"Mock\0", 5)


@entry(c_void_p, c_int)
def cuDeviceTotalMem(out, device):
    _put(out, c_size_t, TOTAL_BYTES)


@entry(ctypes.POINTER(c_int))
def cuThreadExchangeStreamCaptureMode(mode):
    thread.capture_mode, mode[0] = mode[0], thread.capture_mode


@entry(c_void_p, c_void_p)
def cuStreamIsCapturing(handle, out):
    _put(out, c_int, stream(handle).graph is not None)


@entry(*[c_void_p] * 7)
def cuStreamGetCaptureInfo(handle, status, number, *_):
    _put(status, c_int, 1)
    _put(number, c_uint64, stream(handle).graph.number)


@entry()
def cuCtxSynchronize():
    calls["wait"] += 1
    mock_streams.synchronize(_current())


@entry(c_void_p)
def cuStreamSynchronize(handle):
    calls["wait"] += 1
    _require_no_capture()
    stream(handle).synchronize()


def _junk(size):
    block = np.full(size + 256, 0xFF, "uint8")
    return block[-block.ctypes.data % 256 :][:size]


@entry(c_void_p, c_size_t)
def cuMemAlloc(out, size):
    assert size
    _require_no_capture()
    if size > TOTAL_BYTES - sum(len(x.bytes) for x in allocations.values()):
        return "OUT_OF_MEMORY"
    _put(out, c_uint64, Allocation(_junk(size), _current()).bytes.ctypes.data)


@entry(c_void_p, c_size_t, c_uint)
def cuMemHostAlloc(out, size, flags):
    _require_no_capture()
    block = _junk(size)
    locked[block.ctypes.data] = block
    _put(out, c_void_p, block.ctypes.data)


@entry(c_uint64)
def cuMemFree(address):
    _require_no_capture()
    allocations[address].require_ordered(mock_streams.host_clock, is_written=True)
    assert allocations.pop(address).device == _current()


def _copy(target, source, size, handle, on_host=None):
    reads, writes = (
        [allocation_at(x, size, _current())] if x != on_host else [] for x in (source, target)
    )
    if on_host is not None:
        assert stream(handle).graph is None, "a graph would keep the host's address"
        is_locked = any(0 <= on_host - start <= len(x) - size for start, x in locked.items())
        calls["wait"] += not is_locked
    stream(handle).submit(partial(ctypes.memmove, target, source, size), reads, writes)


@entry(c_uint64, c_void_p, c_size_t, c_void_p)
def cuMemcpyHtoDAsync(target, source, size, handle):
    _copy(target, source, size, handle, on_host=source)


@entry(c_void_p, c_uint64, c_size_t, c_void_p)
def cuMemcpyDtoHAsync(target, source, size, handle):
    _copy(target, source, size, handle, on_host=target)


@entry(c_uint64, c_uint64, c_size_t, c_void_p)
def cuMemcpyDtoDAsync(target, source, size, handle):
    _copy(target, source, size, handle)


@entry(c_void_p, c_uint)
def cuEventCreate(out, flags):
    _make(out, events, SimpleNamespace(device=_current(), recorded=None))


@entry(c_void_p, c_void_p)
def cuEventRecord(event, handle):
    assert events[event].device == _current()
    events[event].recorded = stream(handle).event()


@entry(c_void_p, c_void_p, c_uint)
def cuStreamWaitEvent(handle, event, flags):
    stream(handle).wait_for(events[event].recorded)


def _assertion(symbol, geometry, words):
    if c_uint64.from_address(words[0]).value:
        failures.update(cuCtxSynchronize="ASSERT", cuStreamSynchronize="ASSERT")


def _own_module(image):
    """The runtime's one kernel that is not generated."""
    assert b"__assertfail" in ctypes.string_at(image, 4096)
    kinds, sizes, static = ({"tenloom_assert": x} for x in (["read"], [8], 0))
    return SimpleNamespace(kinds=kinds, sizes=sizes, static=static, launch=_assertion)


@entry(c_void_p, c_void_p, c_uint, ctypes.POINTER(c_int), ctypes.POINTER(c_void_p))
def cuModuleLoadDataEx(out, image, count, options, values):
    _require_no_capture()
    module, thread.loading = thread.loading or _own_module(image), None
    given = dict(zip(options[:count], values[:count], strict=True))
    if ctypes.string_at(image, 4) != b"\x7fELF":
        assert ctypes.string_at(image).decode() == module.ptx
        if int(re.search(r"\.target sm_(\d+)", module.ptx)[1]) > 80:
            complaint = b"SM version specified by .target is higher\0"
            assert len(complaint) <= given[6]  # The error log's size, and then its address.
            ctypes.memmove(given[5], complaint, len(complaint))
            return "INVALID_PTX"
    module.device, module.running = _current(), 0
    _make(out, modules, module)


@entry(c_void_p)
def cuModuleUnload(module):
    _require_no_capture()
    assert not modules.pop(module).running, "a kernel of this module is still queued"


@entry(c_void_p, c_void_p, c_char_p)
def cuModuleGetFunction(out, module, name):
    symbol = name.decode()
    sizes, static = modules[module].sizes[symbol], modules[module].static[symbol]
    function = SimpleNamespace(module=module, symbol=symbol, sizes=sizes, static=static)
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
    module, given = modules[function.module], enumerate(function.sizes)
    assert module.device == _current() and extra is None
    assert all(args[:6]) and shared <= function.dynamic
    words = [int.from_bytes(ctypes.string_at(params[n], size), "little") for n, size in given]
    pairs = list(zip(module.kinds[function.symbol], words, strict=True))
    reads, writes = (
        [allocation_at(x, 0, module.device) for kind, x in pairs if kind == use and x]
        for use in ("read", "write")
    )
    is_captured = stream(queue).graph is not None
    module.running += not is_captured

    def run():
        assert function.module in modules, "the kernel has been unloaded"
        module.launch(function.symbol, args[:6], words)
        module.running -= not is_captured

    stream(queue).submit(run, reads, writes)


def _kind(parameter):
    return parameter.startswith("ptr") and ("read" if "readonly" in parameter else "write")


def _entry(symbol, parameters):
    """A function that calls a kernel with the values at the start of each of some words."""
    types = [re.match(r"ptr addrspace\(1\)|\w+", x)[0] for x in parameters]
    lines = [f"define void @entry.{symbol}(ptr %words) {{"]
    for n, kind in enumerate(types):
        lines += (
            f"%at{n} = getelementptr i64, ptr %words, i32 {n}",
            f"%x{n} = load {kind}, ptr %at{n}",
        )
    passed = ", ".join(f"{kind} %x{n}" for n, kind in enumerate(types))
    return "\n".join([*lines, f"call void @{symbol}({passed})", "ret void", "}\n"])


def _without_assembly(llvm_ir):
    """Each PTX instruction becomes a function that hands its text and operands to the C one."""
    numbers, lines = {}, ["", "declare void @shim.instruction(ptr, ptr, ptr)"]

    def called(match):
        result, text, args = match.groups()
        if text not in numbers:
            n = numbers[text] = len(numbers)
            types = re.findall(r"(?:^|, )(i32|float|ptr addrspace\(\d\)) ", args[1:])
            lines.append(f'@text.{n} = private constant [{len(text) + 1} x i8] c"{text}\\00"')
            params = ", ".join(f"{kind} %x{i}" for i, kind in enumerate(types))
            lines.append(f"define private {result} @ptx.{n}({params}) {{\n%own = alloca [14 x i64]")
            for i, kind in enumerate(types):
                lines.append(
                    f"%p{i} = getelementptr i64, ptr %own, i64 {i}\nstore {kind} %x{i}, ptr %p{i}"
                )
            lines.append("%results = getelementptr i64, ptr %own, i64 10")
            lines.append(f"call void @shim.instruction(ptr @text.{n}, ptr %own, ptr %results)")
            ending = f"%r = load {result}, ptr %results\nret {result} %r"
            lines.append(("ret void" if result == "void" else ending) + "\n}")
        return f"call {result} @ptx.{numbers[text]}{args}"

    pattern = r'call (void|\{.*?\}) asm sideeffect "(.*?)", ".*?"(.*)'
    return re.sub(pattern, called, llvm_ir) + "\n".join(lines) + "\n"


def _launcher(llvm_ir, parameters):
    text = llvm_gpus.for_the_cpu(_without_assembly(llvm_ir))
    text += "".join(_entry(*x) for x in parameters.items())
    ever_meet = bool(re.search(r"@shim\.(barrier|shfl)", text))
    for result, name, passed in set(re.findall(r"(\w+) (@shim[\w.]+)\((.*?)\)", text)):
        if not re.search(rf"declare .*{name}\(", text):  # LLVM's own parser declares intrinsics.
            text += f"declare {result} {name}({', '.join(['i32'] * passed.count('i32 '))})\n"
    imports = {x: ctypes.cast(_native[name], c_void_p).value for x, name in _IMPORTS.items()}
    code = compile_ir(text, tl.target.Target()).object_code
    library = load_object(code, [f"entry.{symbol}" for symbol in parameters], imports)

    def launch(symbol, geometry, words):
        arrays = (c_uint64 * len(words))(*words), (c_uint * 6)(*geometry)
        _native.launch(c_void_p(library[f"entry.{symbol}"]), *arrays, ever_meet)

    return launch


def _sizes(source):
    """The bytes of each kernel's parameters, as CUDA C or PTX declares them."""

    def size(declaration):
        if bits := re.search(r"\.param \.[a-z](\d+)", declaration):
            return int(bits[1]) // 8
        return 8 if "*" in declaration else _C_SIZES[declaration.split()[-2]]

    heads = re.findall(r"(?:__global__ void (?:\S+\) )?|\.entry )(\w+)\(([^)]*)\)", source)
    return {symbol: [size(x) for x in head.split(",") if x] for symbol, head in heads}


def _load(self, driver, load=_Variant._load):
    """Tell the mock which IR goes with the image that it is about to be given."""
    is_cuda = self.target.kind.base == "cuda"
    twin = emit_gpu(self.function, self.kernels, tl.target.Target("nvptx")).text
    text = self.code.get_source("cu" if is_cuda else "ptx")
    heads = re.findall(r"ptx_kernel void @\"?(\w+)\"?\((.*)\)", twin)
    parameters = {symbol: [*filter(None, head.split(", "))] for symbol, head in heads}
    thread.loading = SimpleNamespace(
        ptx=text,
        kinds={symbol: [*map(_kind, own)] for symbol, own in parameters.items()},
        sizes=_sizes(text),
        static={kernel.symbol: kernel.shared.static_bytes for kernel in self.kernels},
        launch=_launcher(twin if is_cuda else self.code.get_source("ll"), parameters),
    )
    return load(self, driver)


@ctypes.CFUNCTYPE(c_void_p, c_char_p)
def _find(name):
    return ctypes.cast(_entries.get(name), c_void_p).value


def install():
    """Make this process's CUDA the mock, before anything has used it."""
    global _native
    with tempfile.TemporaryDirectory() as folder:
        path, source = f"{folder}/libcuda.so.1", Path(__file__).with_suffix(".c")
        command = [
            "cc",
            "-O1",
            "-shared",
            "-fPIC",
            "-Wl,-soname,libcuda.so.1",
            source,
            "-lm",
            "-o",
            path,
        ]
        subprocess.run(command, check=True)
        _native = ctypes.PyDLL(path)  # It keeps the GIL, so one kernel runs at a time.
    c_void_p.in_dll(_native, "find").value = ctypes.cast(_find, c_void_p).value
    _Variant._load = _load


def pytest_configure():
    install()


@pytest.fixture(autouse=True)
def _driver_is_used_properly():
    yield
    failures.clear()
    found, misuses[:] = misuses[:], []
    assert not found, "\n".join(found)
    assert not thread.contexts and not thread.capture_mode
