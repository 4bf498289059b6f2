"""Expressions and their building blocks, spelled as in TVM."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from tenloom.ir import ops as _ops
from tenloom.ir.numerics.math import atan2 as atan2
from tenloom.ir.numerics.math import clz as clz
from tenloom.ir.numerics.math import copysign as copysign
from tenloom.ir.numerics.math import exp2 as exp2
from tenloom.ir.numerics.math import exp10 as exp10
from tenloom.ir.numerics.math import expm1 as expm1
from tenloom.ir.numerics.math import hypot as hypot
from tenloom.ir.numerics.math import infinity as infinity
from tenloom.ir.numerics.math import ldexp as ldexp
from tenloom.ir.numerics.math import log1p as log1p
from tenloom.ir.numerics.math import nextafter as nextafter
from tenloom.ir.numerics.math import q_multiply_shift as q_multiply_shift
from tenloom.ir.numerics.math import reinterpret as reinterpret
from tenloom.ir.ops import bitwise_and as bitwise_and
from tenloom.ir.ops import bitwise_not as bitwise_not
from tenloom.ir.ops import bitwise_or as bitwise_or
from tenloom.ir.ops import bitwise_xor as bitwise_xor
from tenloom.ir.ops import ceildiv as ceildiv
from tenloom.ir.ops import shift_left as shift_left
from tenloom.ir.ops import shift_right as shift_right
from tenloom.tensor.handwritten import declared as _declared
from tenloom.tensor.handwritten.builder import stmt_seq as stmt_seq
from tenloom.tensor.handwritten.calls import call_extern as call_extern
from tenloom.tensor.handwritten.calls import call_intrin as call_intrin
from tenloom.tensor.handwritten.calls import call_llvm_intrin as call_llvm_intrin
from tenloom.tensor.handwritten.calls import call_llvm_pure_intrin as call_llvm_pure_intrin
from tenloom.tensor.handwritten.calls import call_packed as call_packed
from tenloom.tensor.handwritten.calls import call_pure_extern as call_pure_extern
from tenloom.tensor.handwritten.declared import decl_buffer as decl_buffer
from tenloom.tir import expr as expr
from tenloom.tir import ir_builder as ir_builder
from tenloom.tir import stmt as stmt
from tenloom.tir import stmt_functor as stmt_functor
from tenloom.tir import transform as transform
from tenloom.tir.expr import *
from tenloom.tir.op import *
from tenloom.tir.stmt import *

Buffer = _declared.DeclaredBuffer
likely = _ops.convert
pow = power

if not _TYPE_CHECKING:  # A type checker reads the exports from the imports.
    __all__ = [name for name in dir() if not name.startswith("_") and name not in ("nodes", "op")]
