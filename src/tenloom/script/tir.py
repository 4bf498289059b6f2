"""Loop functions in the text form: `from tenloom.script import tir as T`."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from tenloom import errors as _errors
from tenloom.ir import dtype as _dtype
from tenloom.ir import expr as _expr
from tenloom.ir import ops as _ops
from tenloom.ir.numerics.math import acos as acos
from tenloom.ir.numerics.math import acosh as acosh
from tenloom.ir.numerics.math import asin as asin
from tenloom.ir.numerics.math import asinh as asinh
from tenloom.ir.numerics.math import atan as atan
from tenloom.ir.numerics.math import atan2 as atan2
from tenloom.ir.numerics.math import atanh as atanh
from tenloom.ir.numerics.math import clz as clz
from tenloom.ir.numerics.math import copysign as copysign
from tenloom.ir.numerics.math import cos as cos
from tenloom.ir.numerics.math import cosh as cosh
from tenloom.ir.numerics.math import erf as erf
from tenloom.ir.numerics.math import exp as exp
from tenloom.ir.numerics.math import exp2 as exp2
from tenloom.ir.numerics.math import exp10 as exp10
from tenloom.ir.numerics.math import expm1 as expm1
from tenloom.ir.numerics.math import hypot as hypot
from tenloom.ir.numerics.math import infinity as infinity
from tenloom.ir.numerics.math import isfinite as isfinite
from tenloom.ir.numerics.math import isinf as isinf
from tenloom.ir.numerics.math import isnan as isnan
from tenloom.ir.numerics.math import ldexp as ldexp
from tenloom.ir.numerics.math import log as log
from tenloom.ir.numerics.math import log1p as log1p
from tenloom.ir.numerics.math import log2 as log2
from tenloom.ir.numerics.math import log10 as log10
from tenloom.ir.numerics.math import nextafter as nextafter
from tenloom.ir.numerics.math import popcount as popcount
from tenloom.ir.numerics.math import q_multiply_shift as q_multiply_shift
from tenloom.ir.numerics.math import reinterpret as reinterpret
from tenloom.ir.numerics.math import rsqrt as rsqrt
from tenloom.ir.numerics.math import sigmoid as sigmoid
from tenloom.ir.numerics.math import sin as sin
from tenloom.ir.numerics.math import sinh as sinh
from tenloom.ir.numerics.math import sqrt as sqrt
from tenloom.ir.numerics.math import tan as tan
from tenloom.ir.numerics.math import tanh as tanh
from tenloom.ir.ops import bitwise_not as bitwise_not
from tenloom.ir.ops import const as const
from tenloom.ir.ops import max_value as max_value
from tenloom.ir.ops import min_value as min_value
from tenloom.script import arithmetic as _arithmetic
from tenloom.script import definitions as _definitions
from tenloom.script import loop_reader as _loop_reader
from tenloom.script import macros as _macros
from tenloom.script import values as _values
from tenloom.script.arithmetic import bitwise_and as bitwise_and
from tenloom.script.arithmetic import bitwise_or as bitwise_or
from tenloom.script.arithmetic import bitwise_xor as bitwise_xor
from tenloom.script.arithmetic import ceil as ceil
from tenloom.script.arithmetic import ceildiv as ceildiv
from tenloom.script.arithmetic import dot_product as dot_product
from tenloom.script.arithmetic import floor as floor
from tenloom.script.arithmetic import floordiv as floordiv
from tenloom.script.arithmetic import floormod as floormod
from tenloom.script.arithmetic import if_then_else as if_then_else
from tenloom.script.arithmetic import multiply_add as multiply_add
from tenloom.script.arithmetic import nearbyint as nearbyint
from tenloom.script.arithmetic import rounded_product as rounded_product
from tenloom.script.arithmetic import shift_left as shift_left
from tenloom.script.arithmetic import shift_right as shift_right
from tenloom.script.arithmetic import trunc as trunc
from tenloom.script.arithmetic import truncdiv as truncdiv
from tenloom.script.arithmetic import truncmod as truncmod
from tenloom.script.forms import address_of as address_of
from tenloom.script.forms import alloc_buffer as alloc_buffer
from tenloom.script.forms import allocate as allocate
from tenloom.script.forms import assume as assume
from tenloom.script.forms import asynchronous as asynchronous
from tenloom.script.forms import axis as axis
from tenloom.script.forms import block as block
from tenloom.script.forms import block_attr as block_attr
from tenloom.script.forms import call_extern as call_extern
from tenloom.script.forms import call_llvm_pure_intrin as call_llvm_pure_intrin
from tenloom.script.forms import call_packed as call_packed
from tenloom.script.forms import call_ptx as call_ptx
from tenloom.script.forms import check as check
from tenloom.script.forms import combine as combine
from tenloom.script.forms import decl_buffer as decl_buffer
from tenloom.script.forms import env_thread as env_thread
from tenloom.script.forms import evaluate as evaluate
from tenloom.script.forms import free as free
from tenloom.script.forms import func_attr as func_attr
from tenloom.script.forms import grid as grid
from tenloom.script.forms import import_c as import_c
from tenloom.script.forms import import_llvm as import_llvm
from tenloom.script.forms import init as init
from tenloom.script.forms import kernel as kernel
from tenloom.script.forms import launch_thread as launch_thread
from tenloom.script.forms import match_buffer as match_buffer
from tenloom.script.forms import meta_var as meta_var
from tenloom.script.forms import parallel as parallel
from tenloom.script.forms import prefetch as prefetch
from tenloom.script.forms import reads as reads
from tenloom.script.forms import serial as serial
from tenloom.script.forms import thread_binding as thread_binding
from tenloom.script.forms import tvm_storage_sync as tvm_storage_sync
from tenloom.script.forms import tvm_warp_shuffle_xor as tvm_warp_shuffle_xor
from tenloom.script.forms import unroll as unroll
from tenloom.script.forms import vectorized as vectorized
from tenloom.script.forms import wait as wait
from tenloom.script.forms import where as where
from tenloom.script.forms import writes as writes

prim_func = _definitions.Decorator(_loop_reader.LoopReader)
macro = _definitions.Decorator(_macros.MacroReader)
Buffer = _values.BufferType

Add, Sub, Mul = _arithmetic.add, _arithmetic.subtract, _arithmetic.multiply
And, Or, Not = _arithmetic.logical_and, _arithmetic.logical_or, _arithmetic.logical_not
all, any, likely = _ops.all_of, _ops.any_of, _ops.convert
Select, round = _arithmetic.select, _arithmetic.round_
Cast, cast = _arithmetic.cast, _values.cast_value
Min = min = _arithmetic.minimum
Max = max = _arithmetic.maximum
abs = fabs = _arithmetic.absolute
pow = power = _arithmetic.power
FloorDiv = indexdiv = floordiv
FloorMod = indexmod = floormod
Div = div = truncdiv
Mod = fmod = truncmod
Ramp = ramp = _values.ramp
Broadcast = broadcast = _values.broadcast
call_pure_extern, call_llvm_intrin = call_extern, call_llvm_pure_intrin


def __getattr__(name: str) -> _values.ScalarType:
    """Each dtype is a type: `T.int64`, `T.float32x4`, `T.bool`, `T.handle`, and `T.index`."""
    try:
        return _values.ScalarType(_dtype.as_dtype(name))
    except _errors.TenloomError:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}") from None


def var(dtype: object, name: str = _values.UNNAMED) -> _expr.Var:
    """An older spelling of `T.int32()` and its kin."""
    return _expr.Var(name, dtype)


def SizeVar(name: str, dtype: object) -> _expr.Var:
    """A variable that is never negative."""
    return _expr.SizeVar(name, dtype)


def IntImm(dtype: object, value: float) -> object:
    """A constant of the given type."""
    return _values.ScalarType(_dtype.as_dtype(dtype))(value)


FloatImm = IntImm


def Range(begin: object, end: object) -> tuple[object, object]:
    """The range of a block's axis."""
    return begin, end


def target(name: str) -> str:
    """A target, for `T.func_attr`. It is `build` that chooses one."""
    return str(name)


if not _TYPE_CHECKING:  # A type checker reads the exports from the imports.
    __all__ = [name for name in dir() if not name.startswith("_")]
