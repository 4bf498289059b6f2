"""Expressions and their building blocks, spelled as in TVM."""

from tenloom.ir.expr import Expr as PrimExpr
from tenloom.ir.expr import FloatImm, IntImm, SizeVar, Var
from tenloom.ir.math import (
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    ceil,
    clz,
    copysign,
    cos,
    cosh,
    erf,
    exp,
    exp2,
    exp10,
    expm1,
    floor,
    hypot,
    infinity,
    isfinite,
    isinf,
    isnan,
    log,
    log1p,
    log2,
    log10,
    nearbyint,
    nextafter,
    popcount,
    reinterpret,
    rsqrt,
    sigmoid,
    sin,
    sinh,
    sqrt,
    tan,
    tanh,
    trunc,
)
from tenloom.ir.math import round_ as round
from tenloom.ir.ops import absolute as abs
from tenloom.ir.ops import (
    add,
    bitwise_and,
    bitwise_not,
    bitwise_or,
    bitwise_xor,
    ceildiv,
    const,
    floordiv,
    floormod,
    max_value,
    min_value,
    multiply,
    power,
    shift_left,
    shift_right,
    subtract,
    truncdiv,
    truncmod,
)
from tenloom.ir.ops import all_of as all
from tenloom.ir.ops import any_of as any
from tenloom.ir.ops import cast as Cast
from tenloom.ir.ops import floordiv as indexdiv
from tenloom.ir.ops import floormod as indexmod
from tenloom.ir.ops import logical_not as Not
from tenloom.ir.ops import maximum as Max
from tenloom.ir.ops import minimum as Min
from tenloom.ir.ops import power as pow
from tenloom.ir.ops import select as Select
from tenloom.ir.ops import select as if_then_else
from tenloom.ir.ops import truncdiv as div
from tenloom.ir.ops import truncmod as fmod
from tenloom.tensor.axis import IterVar
from tenloom.tensor.builder import evaluate as Evaluate
from tenloom.tensor.builder import stmt_seq
from tenloom.tensor.calls import broadcast as Broadcast
from tenloom.tensor.calls import (
    call_extern,
    call_intrin,
    call_llvm_intrin,
    call_llvm_pure_intrin,
    call_packed,
    call_pure_extern,
)
from tenloom.tensor.calls import ramp as Ramp
from tenloom.tensor.declared import DeclaredBuffer as Buffer
from tenloom.tensor.declared import decl_buffer
from tenloom.tensor.reduction import Reduce, comm_reducer
from tenloom.tensor.reduction import max_ as max
from tenloom.tensor.reduction import min_ as min
from tenloom.tensor.reduction import sum_ as sum
from tenloom.tir import ir_builder

__all__ = [
    "Broadcast",
    "Buffer",
    "Cast",
    "Evaluate",
    "FloatImm",
    "IntImm",
    "IterVar",
    "Max",
    "Min",
    "Not",
    "PrimExpr",
    "Ramp",
    "Reduce",
    "Select",
    "SizeVar",
    "Var",
    "abs",
    "acos",
    "acosh",
    "add",
    "all",
    "any",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "bitwise_and",
    "bitwise_not",
    "bitwise_or",
    "bitwise_xor",
    "call_extern",
    "call_intrin",
    "call_llvm_intrin",
    "call_llvm_pure_intrin",
    "call_packed",
    "call_pure_extern",
    "ceil",
    "ceildiv",
    "clz",
    "comm_reducer",
    "const",
    "copysign",
    "cos",
    "cosh",
    "decl_buffer",
    "div",
    "erf",
    "exp",
    "exp2",
    "exp10",
    "expm1",
    "floor",
    "floordiv",
    "floormod",
    "fmod",
    "hypot",
    "if_then_else",
    "indexdiv",
    "indexmod",
    "infinity",
    "ir_builder",
    "isfinite",
    "isinf",
    "isnan",
    "log",
    "log1p",
    "log2",
    "log10",
    "max",
    "max_value",
    "min",
    "min_value",
    "multiply",
    "nearbyint",
    "nextafter",
    "popcount",
    "pow",
    "power",
    "reinterpret",
    "round",
    "rsqrt",
    "shift_left",
    "shift_right",
    "sigmoid",
    "sin",
    "sinh",
    "sqrt",
    "stmt_seq",
    "subtract",
    "sum",
    "tan",
    "tanh",
    "trunc",
    "truncdiv",
    "truncmod",
]
