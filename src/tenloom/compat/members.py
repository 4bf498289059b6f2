"""Members that TVM's classes have, or once had, and that tenloom's gain only beside them."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from tenloom.compat.old import also_taking
from tenloom.compat.rules import op_of
from tenloom.errors import ArgumentError, diagnosis
from tenloom.ir import load_json, save_json
from tenloom.ir.dtype import DType
from tenloom.ir.expr import Call, Expr
from tenloom.ir.foreign import ForeignCall
from tenloom.ir.function import Function, IRModule
from tenloom.ir.index import as_index
from tenloom.ir.operand import Operand
from tenloom.ir.ranges import Range
from tenloom.ir.stmt import For, LoopKind
from tenloom.runtime import Device, Module, NDArray
from tenloom.runtime.devices import CPU, CUDA, OPENCL, ROCM
from tenloom.schedule.schedule import Schedule
from tenloom.schedule.stage import Stage
from tenloom.target import Target
from tenloom.tensor.axis import AxisKind, IterVar
from tenloom.tensor.builder import IRBuilder
from tenloom.tensor.declared import DeclaredBuffer
from tenloom.tensor.tensor import Tensor

_ITER_TYPES = (
    "DataPar",
    "ThreadIndex",
    "CommReduce",
    "Ordered",
    "Opaque",
    "Unrolled",
    "Vectorized",
    "Parallelized",
    "Tensorized",
)
_LOOP_KINDS = {LoopKind.UNROLLED: 5, LoopKind.VECTORIZED: 6, LoopKind.PARALLEL: 7}
_AXIS_KINDS = {AxisKind.SPATIAL: 0, AxisKind.REDUCTION: 2, AxisKind.SCAN: 3}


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
        if f_preproc:
            advice = "Leave it out: the calls then run with warm caches."
            raise ArgumentError(diagnosis(f"cannot run {f_preproc!r} before each repeat", advice))
        return evaluator(*args, **{key: x for key, x in keywords.items() if key not in idle})

    return also_taking(time_evaluator, ctx="dev")


def _axis_attrs(stage: Stage) -> dict[IterVar, Any]:
    found = {
        axis: SimpleNamespace(iter_type=_LOOP_KINDS.get(mark.kind, 0), bind_thread=mark.thread)
        for axis, mark in stage.marks.items()
    }
    if tile := stage.tensorized:
        found[tile.axis] = SimpleNamespace(iter_type=8, tensor_intrin=tile.intrin)
    return found


def _offset_of(buffer: DeclaredBuffer, indices: Any) -> list[Expr]:
    place = tuple(map(as_index, indices if isinstance(indices, list | tuple) else [indices]))
    return [buffer.storage.offset(place) + as_index(buffer.elem_offset)]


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
        Device: {"kDLCPU": CPU, "kDLCUDA": CUDA, "kDLOpenCL": OPENCL, "kDLROCM": ROCM},
        Module: {
            "entry_func": property(lambda self: self[self.entry_name]),
            "get_function": lambda self, name, query_imports=False: self[name],
            "implements_function": lambda self, name, query_imports=False: name in self.functions,
            "time_evaluator": _timing(Module.time_evaluator),
            "type_key": property(_type_key),
        },
        DType: {"type_code": property(lambda x: 2 if x.is_float else 0 if x.is_signed else 1)},
        Operand: {"asobject": lambda self: self.as_expr(), "asnode": lambda self: self.as_expr()},
        Call: {"op": property(op_of)},
        ForeignCall: {"op": property(op_of)},
        For: {"for_type": property(lambda self: self.kind)},
        IterVar: {
            **{name: number for number, name in enumerate(_ITER_TYPES)},
            "iter_type": property(lambda x: 1 if x.thread_tag else _AXIS_KINDS[x.kind]),
            "thread_tag": "",
        },
        DeclaredBuffer: {"offset_of": _offset_of},
        Tensor: {"axis": property(lambda self: self.op.axis)},
        Stage: {
            "attach_ivar": property(lambda self: self.attachment and self.attachment.axis),
            "attach_stage": property(lambda self: self.attachment and self.attachment.host),
            "iter_var_attrs": property(_axis_attrs),
            "is_output": property(lambda self: self.origin_op in self.schedule.outputs),
            "same_as": lambda self, other: self is other,
        },
        IRBuilder: {"for_range": also_taking(IRBuilder.for_range, for_type="kind")},
        # `lower` gave one function, and not a module.
        IRModule: {
            "body": property(lambda self: _only(self).body),
            "name": property(lambda self: _only(self).name),
        },
        Range: {"make_by_min_extent": staticmethod(Range.from_min_extent)},
        Target: {
            "id": property(lambda self: self.kind),
            "target_name": property(lambda self: self.kind.name),
        },
    }
    for kind in Expr, Tensor, Schedule, Function, IRModule:
        members.setdefault(kind, {})["__reduce__"] = lambda self: (load_json, (save_json(self),))
    for owner, added in members.items():
        for name, member in added.items():
            setattr(owner, name, member)
