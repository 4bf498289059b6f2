"""What some version of TVM did under other keywords, or in another way."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tenloom import te, tir
from tenloom.arith import Analyzer
from tenloom.compat.te.tiles import CallableIntrin
from tenloom.errors import ArgumentError, DefinitionError, diagnosis
from tenloom.ir import stmt
from tenloom.ir.expr import Expr, Read
from tenloom.ir.function import Function
from tenloom.ir.operand import Operand
from tenloom.ir.ranges import Range
from tenloom.ir.transform import Pass, PassContext
from tenloom.tensor import axis, tensor
from tenloom.tensor.intrinsic import TensorIntrin
from tenloom.tir.nodes import loop, node_class

# The options of `build_config` that only tuned TVM's own code.
_HINTS = (
    *("auto_unroll_max_step", "auto_unroll_max_depth", "auto_unroll_max_extent", "unroll_explicit"),
    *("detect_global_barrier", "partition_const_loop", "data_alignment", "restricted_func"),
    *("double_buffer_split_loop", "dump_pass_ir", "instrument_bound_checkers"),
    *("disable_select_rewriting", "disable_vectorize", "disable_assert"),
)


def _needing_one(join: Callable[..., Expr]) -> Callable[..., Expr]:
    def joined(*args: Any, span: object = None) -> Expr:
        if not args:
            raise DefinitionError(diagnosis("all and any take at least one condition"))
        return join(*args)

    return joined


all_of, any_of = (_needing_one(join) for join in (tir.all, tir.any))


def const(value: Any, dtype: object = None, span: object = None) -> Expr:
    """`tir.const`. A NumPy scalar keeps its type."""
    return tir.const(
        value, value.dtype if dtype is None and isinstance(value, np.generic) else dtype
    )


class _BuildConfig(PassContext):
    offset_factor = 0


def build_config(add_lower_pass: Any = None, offset_factor: int = 0, **hints: Any) -> PassContext:
    """A `PassContext`. Each of `add_lower_pass` is a phase and a function of a statement.

    `offset_factor` is for the buffers that `decl_tensor_intrin` declares inside it.
    """
    for name in hints:
        if name not in _HINTS:
            known = f"Use one of: add_lower_pass, offset_factor, {', '.join(_HINTS)}."
            raise ArgumentError(diagnosis(f"unknown option {name!r} of build_config", known))
    passes = [(phase, _as_pass(change)) for phase, change in add_lower_pass or ()]
    context = _BuildConfig(config={"tir.add_lower_pass": passes})
    vars(context).update(hints, offset_factor=offset_factor)
    return context


def _as_pass(change: Callable[[Any], Any]) -> Any:
    def on_function(function: Function, *_: object) -> Function:
        return function.with_body(change(function.body))

    name = getattr(change, "__name__", "pass")
    return (
        change if isinstance(change, Pass) else tir.transform.prim_func_pass(on_function, 0, name)
    )


@functools.wraps(te.decl_tensor_intrin)
def decl_tensor_intrin(*args: Any, **keywords: Any) -> TensorIntrin:
    context = PassContext.current()
    if isinstance(context, _BuildConfig) and len(args) < 6:
        keywords.setdefault("default_buffer_params", {"offset_factor": context.offset_factor})
    return CallableIntrin(**vars(te.decl_tensor_intrin(*args, **keywords)))


def simplify(expr: Any, vrange: Mapping[Any, Range] | None = None) -> Any:
    """`ir_pass.Simplify`. A statement stays as it is, since lowering simplifies every one."""
    analyzer = Analyzer()
    for var, span in (vrange or {}).items():
        analyzer.bind(var, span)
    return analyzer.simplify(expr) if isinstance(expr, Operand | int) else expr


def _either_loop(*args: Any, **keywords: Any) -> stmt.For:
    """The old form has a number, `device_api`, before the body."""
    is_old = len(args) == 6 and isinstance(args[4], int)
    return loop(*(args[:4] + args[5:] if is_old else args), **keywords)


def _attribute(node: Any, attr_key: str, value: Any, body: Any) -> Any:
    """`body` under an attribute that `ib.scope_attr` takes."""
    builder = tir.ir_builder.create()
    builder.scope_attr(node, attr_key, value)
    builder.emit(body)
    return builder.get()


def _axis(dom: Any, var: Any, iter_type: int, thread_tag: str = "") -> axis.IterVar:
    """A spatial axis, a thread's or a reduction's, by TVM's number for it."""
    name = str(var or "iter")
    if iter_type not in (0, 1, 2):
        advice = "Use IterVar.DataPar, ThreadIndex or CommReduce."
        raise ArgumentError(diagnosis(f"cannot make the axis '{name}' of type {iter_type}", advice))
    if iter_type == 1:
        return te.thread_axis(dom, thread_tag, name)
    span = None if dom is None else te.reduce_axis(dom, name).dom
    new = axis.IterVar(name, axis.AxisKind.REDUCTION if iter_type else axis.AxisKind.SPATIAL, span)
    if isinstance(var, tir.Var):
        new.var = var  # type: ignore[assignment]
    return new


IterVar = node_class("IterVar", _axis, axis.IterVar, **axis.IterType.__members__)
AttrStmt = node_class("AttrStmt", _attribute)
TensorSlice = node_class("TensorSlice", None, tensor.TensorSlice, Read)
For = node_class("For", _either_loop, stmt.For)
For.Serial, For.Parallel, For.Vectorized, For.Unrolled, _ = stmt.LoopKind
