"""Members that TVM's classes have, or once had, and that tenloom's gain only beside them."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from tenloom.arith import Analyzer
from tenloom.compat import arith as sets
from tenloom.compat import old, targets
from tenloom.compat.old import StringImm, also_taking, const
from tenloom.compat.te import tiles
from tenloom.compat.tir.intrinsic_lowering import op_of
from tenloom.errors import ArgumentError, DefinitionError, ScheduleError, TargetError, diagnosis
from tenloom.ir.dtype import INDEX, DType
from tenloom.ir.expr import Bitwise, Call, Cast, Expr, Var
from tenloom.ir.foreign import ForeignCall
from tenloom.ir.function import IRModule
from tenloom.ir.index import as_index
from tenloom.ir.operand import Equality, Operand
from tenloom.ir.ranges import Range
from tenloom.ir.stmt import For, LoopKind
from tenloom.runtime import Device, Module, NDArray, device, get_global_func
from tenloom.runtime.devices import CPU, CUDA, OPENCL, ROCM
from tenloom.runtime.timing import Timer
from tenloom.schedule.pragmas import UNROLL_LIMIT
from tenloom.schedule.relations import Split
from tenloom.schedule.stage import Stage
from tenloom.target import Target
from tenloom.target.kinds import KINDS
from tenloom.tensor.axis import AxisKind, IterVar
from tenloom.tensor.builder import IRBuilder
from tenloom.tensor.declared import DeclaredBuffer
from tenloom.tensor.intrinsic import TensorIntrin
from tenloom.tensor.tensor import Tensor, TensorSlice

_LOOP_KINDS = {LoopKind.UNROLLED: 5, LoopKind.VECTORIZED: 6, LoopKind.PARALLEL: 7}
_AXIS_KINDS = {AxisKind.SPATIAL: 0, AxisKind.REDUCTION: 2, AxisKind.SCAN: 3}
_DEVICES = {"cpu": CPU, "cuda": CUDA, "opencl": OPENCL, "rocm": ROCM}
_DEVICE_ATTRIBUTES = (
    *("compute_version", "device_name", "max_clock_rate", "max_shared_memory_per_block"),
    *("max_threads_per_block", "multi_processor_count", "warp_size"),
)


def _unknown_on_cpu(name: str) -> property:
    """As in TVM, the CPU and a device that is missing answer None."""

    def answer(asked: Device) -> None:
        if asked.device_type != CPU and asked.exist:
            raise ArgumentError(diagnosis(f"cannot tell the {name} of {asked}", "Ask its target."))

    return property(answer)


def _only(module: IRModule) -> Any:
    return module[next(iter(module))]


def _fill(array: NDArray, where: Any, source: Any) -> None:
    if where != slice(None):
        advice = "Assign to all of it, as a[:] = x."
        raise ArgumentError(diagnosis(f"cannot assign to the part {where!r} of an array", advice))
    array.copyfrom(source)


def _timing(evaluator: Any) -> Any:
    """Pauses between runs and a limit on runs of no time at all say nothing about a kernel."""
    idle = "limit_zero_time_iterations", "cooldown_interval_ms", "repeats_to_cooldown"

    def time_evaluator(*args: Any, f_preproc: str = "", **keywords: Any) -> Any:
        timer = evaluator(*args, **{key: x for key, x in keywords.items() if key not in idle})
        if f_preproc:
            return _prepared(timer, f_preproc)
        return timer

    return also_taking(time_evaluator, ctx="dev")


def _prepared(timer: Timer, name: str) -> Any:
    prepare = _flush_caches if name == "cache_flush_cpu_non_first_arg" else get_global_func(name)
    return replace(timer, prepare=prepare)


def _flush_caches(*args: object) -> None:
    """Push the arguments out, by writing more than most processors' caches hold."""
    np.ones(1 << 27, "uint8")


def _unconverted(value: Any) -> Any:
    is_converted = isinstance(value, Cast) and value.dtype == INDEX and isinstance(value.value, Var)
    return value.value if is_converted else value


def _seeing_through_indices(truth: Any) -> Any:
    return lambda x: truth(Equality(_unconverted(x.a), _unconverted(x.b), x.wants_equal))


def _attach_type(stage: Stage) -> int:
    """TVM's number for a stage at the root, inlined or in a loop."""
    return 2 if stage.is_inlined else 4 if stage.attachment else 1


def _split_size(counts_parts: bool) -> property:
    return property(lambda split: split.size if split.counts_parts == counts_parts else None)


def _axis_attrs(stage: Stage) -> dict[IterVar, Any]:
    found: dict[IterVar, Any] = defaultdict(
        lambda: SimpleNamespace(iter_type=0, bind_thread=None, pragma_keys=[], pragma_values=[])
    )
    for axis, mark in stage.marks.items():
        found[axis].iter_type, found[axis].bind_thread = _LOOP_KINDS.get(mark.kind, 0), mark.thread
    for axis, limit in stage.unroll_limits.items():
        found[axis].pragma_keys.append(StringImm(UNROLL_LIMIT))
        found[axis].pragma_values.append(const(limit))
    if tile := stage.tensorized:
        found[tile.axis].iter_type, found[tile.axis].tensor_intrin = 8, tile.intrin
    return dict(found)


def _offset_of(buffer: DeclaredBuffer, indices: Any) -> list[Expr]:
    place = tuple(map(as_index, indices if isinstance(indices, list | tuple) else [indices]))
    return [buffer.storage.offset(place) + as_index(buffer.elem_offset)]


def _type_code(dtype: DType) -> int:
    """DLPack's number for a kind of type, as in `DataTypeCode`."""
    usual = 2 if dtype.is_float else 0 if dtype.is_signed else 1
    return {"handle": 3, "bfloat16": 4}.get(dtype.element, usual)


def _type_key(module: Module) -> str:
    kind = module.program.target.split()[0] if module.program else "llvm"
    return "llvm" if module.imported_modules else kind


def add_members() -> None:
    members: dict[type, dict[str, Any]] = {
        NDArray: {
            "__setitem__": _fill,
            "asnumpy": lambda self: self.numpy(),
            "context": property(lambda self: self.device),
            "ctx": property(lambda self: self.device),
            "same_as": lambda self, other: self is other,
            "to_dlpack": lambda self: self.__dlpack__(),
        },
        Device: {
            **{"kDLCPU": CPU, "kDLCUDA": CUDA, "kDLOpenCL": OPENCL, "kDLROCM": ROCM},
            "STR2MASK": {**_DEVICES, "llvm": CPU, "gpu": CUDA},
            "MASK2STR": {number: name for name, number in _DEVICES.items()},
            **{name: _unknown_on_cpu(name) for name in _DEVICE_ATTRIBUTES},
        },
        Module: {
            "entry_func": property(lambda self: self[self.entry_name]),
            "get_function": lambda self, name, query_imports=False: self[name],
            "implements_function": lambda self, name, query_imports=False: name in self.functions,
            "is_dso_exportable": True,
            "time_evaluator": _timing(Module.time_evaluator),
            "type_key": property(_type_key),
        },
        DType: {"type_code": property(_type_code)},
        Operand: {"asobject": lambda self: self.as_expr(), "asnode": lambda self: self.as_expr()},
        # An index holds a user's variable converted, where TVM's holds the variable itself.
        Cast: {"same_as": lambda self, other: other is self or other is _unconverted(self)},
        Equality: {"__bool__": _seeing_through_indices(Equality.__bool__)},
        Call: {"op": property(op_of)},
        Bitwise: {"op": property(op_of), "args": property(lambda self: self.operands)},
        ForeignCall: {"op": property(op_of)},
        For: {"for_type": property(lambda self: self.kind)},
        IterVar: {
            "iter_type": property(lambda x: 1 if x.thread_tag else _AXIS_KINDS[x.kind]),
            "thread_tag": "",
        },
        old.IterVar: {name: number for number, name in enumerate(old.ITER_TYPES)},
        Analyzer: {"int_set": sets.int_set, "modular_set": sets.modular_set},
        TensorIntrin: {"__call__": tiles.call},
        TensorSlice: {"__getitem__": tiles.taking_slices(TensorSlice.__getitem__)},
        DeclaredBuffer: {"offset_of": _offset_of},
        Tensor: {"axis": property(lambda self: self.op.axis)},
        Split: {"factor": _split_size(False), "nparts": _split_size(True)},
        Stage: {
            "attach_type": property(_attach_type),
            "attach_ivar": property(lambda self: self.attachment and self.attachment.axis),
            "attach_stage": property(lambda self: self.attachment and self.attachment.host),
            "iter_var_attrs": property(_axis_attrs),
            "is_output": property(lambda self: self.origin_op in self.schedule.outputs),
            "rolling_buffer": lambda self: None,  # The overlaps are computed again instead.
            "same_as": lambda self, other: self is other,
        },
        IRBuilder: {"for_range": also_taking(IRBuilder.for_range, for_type="kind")},
        # `lower` gave one function, and not a module.
        IRModule: {
            "astext": lambda self, show_meta_data=True: self.script(),
            "body": property(lambda self: _only(self).body),
            "name": property(lambda self: _only(self).name),
        },
        Range: {"make_by_min_extent": staticmethod(Range.from_min_extent)},
        Target: {
            "get_target_device_type": lambda self: device(self).device_type,
            "canon_target": staticmethod(lambda target: target and Target(target)),
            "canon_target_and_host": staticmethod(targets.target_and_host),
            "check_and_update_host_consist": staticmethod(targets.target_and_host),
            "export": targets.exported,
            "list_kinds": staticmethod(lambda: list(KINDS)),
            "with_host": lambda self, host=None: Target(self, host),
            "id": property(lambda self: self.kind),
            "target_name": property(lambda self: self.kind.name),
        },
    }
    # TVM raises this for what its Python half refuses, and `TVMError` for the rest.
    for error in ArgumentError, DefinitionError, ScheduleError, TargetError:
        error.__bases__ += (ValueError,)
    for owner, added in members.items():
        for name, member in added.items():
            setattr(owner, name, member)
