"""Runs GPU kernels from the LLVM back end on the CPU, with a thread for each of a block's threads.

What runs is the IR as it was optimized for the GPU. Only the vendor's intrinsics are replaced.
"""

import ctypes
import functools
import itertools
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import tenloom as tl
from tenloom.codegen.llvm import compile_ir
from tenloom.driver.gpu.plan import make_plan
from tenloom.errors import BoundsError
from tenloom.ir.expr import Var
from tenloom.runtime.gpu.plans import Capacity, LoadedKernel
from tenloom.runtime.ndarray import aligned_empty
from tenloom.runtime.signature import Signature
from tenloom.runtime.support.jit import load_object, procedure
from tenloom.target import Target

GPUS = ["nvptx", "rocm"]
_ROOMY = Capacity((2**31,) * 3, (1024,) * 3, 1024, 1 << 16, 2**40)
_VENDOR = re.compile(r"@llvm\.(?:nvvm|amdgcn)\.([\w.]+)")
_ONLY_FOR_GPUS = re.compile(r"^target .*|\b(ptx_kernel|amdgpu_kernel|immarg)\b", re.MULTILINE)
_WORD = ctypes.c_uint32


class _Block:
    """As on both vendors' GPUs, a thread that has returned is waited for no longer."""

    def __init__(self, threads):
        self._running, self._offers = threads, {}
        self._changed = threading.Condition()

    def meet(self, number, word=0):
        with self._changed:
            offers = self._offers
            offers[number] = word
            self._release()
            self._changed.wait_for(lambda: self._offers is not offers)
            return offers

    def leave(self):
        with self._changed:
            self._running -= 1
            self._release()

    def _release(self):
        if len(self._offers) == self._running:
            self._offers = {}
            self._changed.notify_all()


def _intrinsics(me, warp):
    def exchange(word, lane):
        return me.block.meet(me.number, word).get(me.number // warp * warp + lane % warp, 0)

    def wait():
        return len(me.block.meet(me.number))

    table = {
        "barrier.cta.sync.all": lambda name: wait(),
        "barrier.cta.sync.aligned.all": lambda name: wait(),
        "s.barrier": lambda: wait(),
        "shfl.sync.bfly.i32": lambda mask, word, far, last: exchange(word, me.number ^ far & last),
        "ds.bpermute": lambda address, word: exchange(word, address // 4),
        "readlane.i32": lambda word, lane: exchange(word, lane),
        "mbcnt.lo": lambda mask, base: base + min(me.number % warp, 32),
        "mbcnt.hi": lambda mask, base: base + max(me.number % warp - 32, 0),
    }

    def reader(name, axis):
        return lambda: getattr(me, name)[axis]

    for axis, letter in enumerate("xyz"):
        for name in ("read.ptx.sreg.tid", "workitem.id"):
            table[f"{name}.{letter}"] = reader("thread_index", axis)
        for name in ("read.ptx.sreg.ctaid", "workgroup.id"):
            table[f"{name}.{letter}"] = reader("block_index", axis)
    return {
        f"shim.{name}": ctypes.CFUNCTYPE(_WORD, *[_WORD] * shim.__code__.co_argcount)(shim)
        for name, shim in table.items()
    }


def _positions(extents):
    return [index[::-1] for index in itertools.product(*map(range, extents[::-1]))]


def _launch(entry, geometry, me):
    def thread(block, block_index, number, thread_index):
        me.block, me.block_index, me.number, me.thread_index = (
            block,
            block_index,
            number,
            thread_index,
        )
        entry()
        block.leave()

    threads = _positions(geometry.block)
    with ThreadPoolExecutor(len(threads)) as pool:
        for block_index in _positions(geometry.grid):
            block = _Block(len(threads))
            for task in [pool.submit(thread, block, block_index, *x) for x in enumerate(threads)]:
                task.result()


def _junk(size):
    memory = aligned_empty((max(size, 1),), np.dtype("uint8"))
    memory[:] = 0xFF
    return memory


def for_the_cpu(llvm_ir):
    """Each of the vendor's intrinsics becomes a function `shim.` and the rest of its name."""
    return _VENDOR.sub(r"@shim.\1", _ONLY_FOR_GPUS.sub("", llvm_ir))


def load(llvm_ir, gpu, symbols):
    """A function that launches one of these kernels, given its geometry and ctypes arguments."""
    text = for_the_cpu(llvm_ir)
    me, shared = threading.local(), _junk(1 << 16)
    shims = _intrinsics(me, Target(gpu).processor.warp_size)

    @functools.cache
    def library():
        imports = {name: ctypes.cast(shim, ctypes.c_void_p).value for name, shim in shims.items()}
        imports["tl_dynamic_shared"] = shared.ctypes.data
        return load_object(compile_ir(text, Target()).object_code, symbols, imports)

    def launch(symbol, geometry, passed):
        entry = procedure(library()[symbol], *map(type, passed))
        _launch(lambda: entry(*passed), geometry, me)

    return launch


def run(function, gpu, *args):
    """Build a lowered function for `gpu`, and call it on NumPy arrays. Gives the built module."""
    built = tl.build(function, target=gpu)
    kernels = built._usual.kernels
    launch = load(built.get_source("ll"), gpu, [kernel.symbol for kernel in kernels])

    def loaded(each, values):
        kernel = kernels[built._numbers[each]]
        return kernel, LoadedKernel(kernel.symbol, _ROOMY)

    with Signature(function).bind(args) as call:
        given = dict(zip(function.params, call.values, strict=True))
        values = {x: y for x, y in given.items() if isinstance(x, Var)} | dict(call.sizes)
        plan = make_plan(built._function, loaded, values)
        record = np.zeros(16, "int64")
        arrays = [
            *(given[buffer] for buffer in function.buffers),
            *map(_junk, plan.scratch),
            record,
        ]
        addresses = [ctypes.c_void_p(x.ctypes.data) for x in arrays]
        for step in plan.steps:
            scalars = [np.ctypeslib.as_ctypes_type(x.dtype)(x.item()) for x in step.scalars]
            launch(step.kernel.handle, step.geometry, step.arguments(addresses, scalars))
        if record[0]:
            raise BoundsError(plan.records[0](record.tolist()))
    return built
