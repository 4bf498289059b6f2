"""The user's spellings for calls to outside code, and for vectors."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import Any

from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.dtype import INT32, MAX_LANES, as_dtype
from tenloom.ir.expr import Expr, IntImm
from tenloom.ir.foreign import TRACE, WITH_TEXT, ForeignCall, Language
from tenloom.ir.gpu import Barrier
from tenloom.ir.numerics import functions, math
from tenloom.ir.visit import walk
from tenloom.tensor.handwritten.buffers import UserBuffer
from tenloom.tensor.handwritten.builder import BufferVar

_BUILT_IN: dict[str, Callable[..., Expr]] = {
    **{
        name: getattr(math, "round_" if name == "round" else name)
        for name in sorted(functions.ALL - functions.OTHER - {"pow"})
    },
    **{"pow": ops.power, "fabs": ops.absolute, "abs": ops.absolute, "fmod": ops.truncmod},
    **{"ldexp": math.ldexp, "q_multiply_shift": math.q_multiply_shift},
    **{"isnan": math.isnan, "isinf": math.isinf, "isfinite": math.isfinite},
    **{"if_then_else": ops.select, "likely": ops.convert, "reinterpret": ops.convert},
    **{name: getattr(ops, name) for name in ("shift_left", "shift_right")},
    **{f"bitwise_{x}": getattr(ops, f"bitwise_{x}") for x in ("and", "or", "xor", "not")},
}


def foreign_call(language: Language, dtype: object, name: object, *args: Any) -> Expr:
    if not isinstance(name, str) or not name:
        raise DefinitionError(diagnosis(f"{language.value} needs a name, but is given {name!r}"))
    kind = INT32 if str(dtype) in ("", "void") else as_dtype(dtype)
    if language is Language.PYTHON and any(isinstance(arg, str) for arg in args):
        name = WITH_TEXT + json.dumps([name, *(x if isinstance(x, str) else None for x in args)])
        args = tuple(arg for arg in args if not isinstance(arg, str))
    match args:
        case (IntImm("uint32", count), *rest) if language is Language.LLVM and count <= len(rest):
            args = tuple(rest) or args
    values = tuple(
        arg.as_argument() if isinstance(arg, UserBuffer | BufferVar) else ops.convert(arg)
        for arg in args
    )
    return ForeignCall(kind, language, name, values)


def call_extern(dtype: object, func_name: str, *args: Any) -> Expr:
    """Call a C function: one that the kernel imports, or one that the process has loaded."""
    return foreign_call(Language.C, dtype, func_name, *args)


def call_packed(func_name: str, *args: Any) -> Expr:
    """Call the Python function registered as `func_name`. It may take buffers and strings."""
    return foreign_call(Language.PYTHON, INT32, func_name, *args)


def trace(args: Sequence[Any], trace_action: str = "tvm.default_trace_action") -> Expr:
    """The last of `args`, which are all printed each time that the kernel evaluates this.

    `trace_action` names a registered function to call instead. What it returns replaces the value.
    """
    if not isinstance(args, list | tuple) or not args:
        raise DefinitionError(diagnosis(f"trace needs a list of values, but is given {args!r}"))
    return foreign_call(
        Language.PYTHON, ops.convert(args[-1]).dtype, TRACE + str(trace_action), *args
    )


def call_llvm_intrin(dtype: object, name: str, *args: Any) -> Expr:
    """Call an LLVM intrinsic, such as "llvm.ctpop".

    TVM wants a count of arguments first. So a leading uint32 constant is dropped, unless it is more
    than the number of those that follow.
    """
    return foreign_call(Language.LLVM, dtype, name, *args)


call_pure_extern, call_llvm_pure_intrin = call_extern, call_llvm_intrin


def is_built_in(func_name: str) -> bool:
    return str(func_name).removeprefix("tir.") in (*_BUILT_IN, "tvm_storage_sync")


def call_intrin(dtype: object, func_name: str, *args: Any) -> Expr | Barrier:
    """Call a built-in function by TVM's name for it, such as "tir.exp".

    "tir.tvm_storage_sync" gives a statement: a barrier for the threads of a GPU's block.
    """
    name = str(func_name).removeprefix("tir.")
    if name == "tvm_storage_sync":
        if len(args) != 1 or str(args[0]) not in ("shared", "shared.dyn", "warp"):
            why = 'Pass "shared". Blocks cannot wait for each other: for that, start a new kernel.'
            raise DefinitionError(diagnosis(f"{func_name!r} cannot take {list(args)}", why))
        return Barrier()
    if name not in _BUILT_IN:
        raise DefinitionError(
            diagnosis(
                f"unknown built-in function {func_name!r}",
                f"There are {', '.join(sorted(_BUILT_IN))}.",
                "Use call_extern for a C function, and call_llvm_pure_intrin for LLVM's.",
            )
        )
    try:
        value = _BUILT_IN[name](*args)
    except TypeError:
        raise DefinitionError(
            diagnosis(f"{func_name!r} does not take {len(args)} arguments")
        ) from None
    return math.reinterpret(dtype, value) if name == "reinterpret" else ops.astype(value, dtype)


def ramp(base: Any, stride: Any, lanes: int) -> Expr:
    """The vector `base, base + stride, base + 2 * stride, ...`."""
    return e.Ramp(*ops.promote(base, stride), _lanes(lanes))


def broadcast(value: Any, lanes: int) -> Expr:
    """The vector that has `value` in every lane."""
    return e.Broadcast(ops.convert(value), _lanes(lanes))


def shuffle(vectors: Sequence[Any], indices: Sequence[Any]) -> Expr:
    """The lanes at the constant `indices` among those of all the `vectors`."""
    values = [ops.convert(x) for x in vectors]
    places = [(value, n) for value in values for n in range(value.dtype.lanes)]
    picks = [ops.convert(x) for x in indices]
    fits = all(isinstance(x, IntImm) and 0 <= x.value < len(places) for x in picks)
    if not fits or not picks or len({value.dtype.element for value in values}) != 1:
        advice = f"Give vectors of one type, and constants below their {len(places)} lanes."
        raise DefinitionError(diagnosis(f"cannot shuffle {values} by {picks}", advice))
    result, *rest = (_lane(*places[int(x)]) for x in indices)
    for n, lane in enumerate(rest, 1):
        result = ops.select(ops.equal(ramp(0, 1, len(picks)), n), lane, result)
    return result


def _lane(vector: Expr, n: int) -> Expr:
    if (lane := one_lane(vector, ops.const(n))) is None:
        advice = "Store it in a buffer of scalars first, and shuffle what vload reads."
        raise DefinitionError(diagnosis(f"cannot shuffle the lanes of '{vector}'", advice))
    return lane


def one_lane(vector: Expr, n: Expr) -> Expr | None:
    """Lane `n`, if the same lane of each operand gives it."""
    done: dict[Expr, Expr] = {}
    for node in walk(vector, enter=lambda node: node.dtype.lanes > 1):
        match node:
            case e.Ramp(base, stride):
                done[node] = base + stride * ops.astype(n, base.dtype)
            case e.Broadcast(value):
                done[node] = value
            case ForeignCall() | e.Load(mask=Expr()):
                return None
            case _ if {x.dtype.lanes for x in node.operands} - {1} == {node.dtype.lanes}:
                done[node] = node.with_operands([done.get(x, x) for x in node.operands])
            case _:
                return None
    return done.get(vector, vector)


def _lanes(lanes: Any) -> int:
    if not hasattr(lanes, "__index__") or not 2 <= int(lanes) <= MAX_LANES:
        raise DefinitionError(diagnosis(f"a vector has 2 to {MAX_LANES} lanes, not {lanes!r}"))
    return int(lanes)
