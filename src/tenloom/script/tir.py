"""Loop functions in the text form: `from tenloom.script import tir as T`."""

from tenloom.errors import TenloomError
from tenloom.ir.dtype import as_dtype
from tenloom.ir.expr import SizeVar as _SizeVar
from tenloom.ir.expr import Var
from tenloom.ir.numerics.math import (
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    clz,
    copysign,
    cos,
    cosh,
    erf,
    exp,
    exp2,
    exp10,
    expm1,
    hypot,
    infinity,
    isfinite,
    isinf,
    isnan,
    ldexp,
    log,
    log1p,
    log2,
    log10,
    nextafter,
    popcount,
    q_multiply_shift,
    reinterpret,
    rsqrt,
    sigmoid,
    sin,
    sinh,
    sqrt,
    tan,
    tanh,
)
from tenloom.ir.ops import all_of as all
from tenloom.ir.ops import any_of as any
from tenloom.ir.ops import bitwise_not, const, max_value, min_value
from tenloom.ir.ops import convert as likely
from tenloom.script.arithmetic import absolute as abs
from tenloom.script.arithmetic import add as Add
from tenloom.script.arithmetic import (
    bitwise_and,
    bitwise_or,
    bitwise_xor,
    ceil,
    ceildiv,
    floor,
    floordiv,
    floormod,
    if_then_else,
    multiply_add,
    nearbyint,
    rounded_product,
    shift_left,
    shift_right,
    trunc,
    truncdiv,
    truncmod,
)
from tenloom.script.arithmetic import cast as Cast
from tenloom.script.arithmetic import logical_and as And
from tenloom.script.arithmetic import logical_not as Not
from tenloom.script.arithmetic import logical_or as Or
from tenloom.script.arithmetic import maximum as max
from tenloom.script.arithmetic import minimum as min
from tenloom.script.arithmetic import multiply as Mul
from tenloom.script.arithmetic import power as pow
from tenloom.script.arithmetic import round_ as round
from tenloom.script.arithmetic import select as Select
from tenloom.script.arithmetic import subtract as Sub
from tenloom.script.definitions import Decorator
from tenloom.script.forms import (
    address_of,
    alloc_buffer,
    allocate,
    assume,
    axis,
    block,
    block_attr,
    call_extern,
    call_llvm_pure_intrin,
    call_packed,
    check,
    combine,
    decl_buffer,
    env_thread,
    evaluate,
    free,
    func_attr,
    grid,
    import_c,
    import_llvm,
    init,
    kernel,
    launch_thread,
    match_buffer,
    meta_var,
    parallel,
    prefetch,
    reads,
    serial,
    thread_binding,
    tvm_storage_sync,
    tvm_warp_shuffle_xor,
    unroll,
    vectorized,
    where,
    writes,
)
from tenloom.script.loop_reader import LoopReader
from tenloom.script.macros import MacroReader
from tenloom.script.values import UNNAMED, ScalarType
from tenloom.script.values import BufferType as Buffer
from tenloom.script.values import broadcast as Broadcast
from tenloom.script.values import cast_value as cast
from tenloom.script.values import ramp as Ramp

__all__ = [
    "Add",
    "And",
    "Broadcast",
    "Buffer",
    "Cast",
    "Div",
    "FloatImm",
    "FloorDiv",
    "FloorMod",
    "IntImm",
    "Max",
    "Min",
    "Mod",
    "Mul",
    "Not",
    "Or",
    "Ramp",
    "Range",
    "Select",
    "SizeVar",
    "Sub",
    "abs",
    "acos",
    "acosh",
    "address_of",
    "all",
    "alloc_buffer",
    "allocate",
    "any",
    "asin",
    "asinh",
    "assume",
    "atan",
    "atan2",
    "atanh",
    "axis",
    "bitwise_and",
    "bitwise_not",
    "bitwise_or",
    "bitwise_xor",
    "block",
    "block_attr",
    "broadcast",
    "call_extern",
    "call_llvm_intrin",
    "call_llvm_pure_intrin",
    "call_packed",
    "call_pure_extern",
    "cast",
    "ceil",
    "ceildiv",
    "check",
    "clz",
    "combine",
    "const",
    "copysign",
    "cos",
    "cosh",
    "decl_buffer",
    "div",
    "env_thread",
    "erf",
    "evaluate",
    "exp",
    "exp2",
    "exp10",
    "expm1",
    "fabs",
    "floor",
    "floordiv",
    "floormod",
    "fmod",
    "free",
    "func_attr",
    "grid",
    "hypot",
    "if_then_else",
    "import_c",
    "import_llvm",
    "indexdiv",
    "indexmod",
    "infinity",
    "init",
    "isfinite",
    "isinf",
    "isnan",
    "kernel",
    "launch_thread",
    "ldexp",
    "likely",
    "log",
    "log1p",
    "log2",
    "log10",
    "macro",
    "match_buffer",
    "max",
    "max_value",
    "meta_var",
    "min",
    "min_value",
    "multiply_add",
    "nearbyint",
    "nextafter",
    "parallel",
    "popcount",
    "pow",
    "power",
    "prefetch",
    "prim_func",
    "q_multiply_shift",
    "ramp",
    "reads",
    "reinterpret",
    "round",
    "rounded_product",
    "rsqrt",
    "serial",
    "shift_left",
    "shift_right",
    "sigmoid",
    "sin",
    "sinh",
    "sqrt",
    "tan",
    "tanh",
    "target",
    "thread_binding",
    "trunc",
    "truncdiv",
    "truncmod",
    "tvm_storage_sync",
    "tvm_warp_shuffle_xor",
    "unroll",
    "var",
    "vectorized",
    "where",
    "writes",
]

prim_func, macro = Decorator(LoopReader), Decorator(MacroReader)

Min, Max, fabs, power, fmod = min, max, abs, pow, truncmod
FloorDiv, FloorMod, Div, Mod = floordiv, floormod, truncdiv, truncmod
indexdiv, indexmod, div = floordiv, floormod, truncdiv
call_pure_extern, call_llvm_intrin = call_extern, call_llvm_pure_intrin
ramp, broadcast = Ramp, Broadcast


def __getattr__(name: str) -> ScalarType:
    """Each dtype is a type: `T.int64`, `T.float32x4`, `T.bool`, `T.handle`, and `T.index`."""
    try:
        return ScalarType(as_dtype(name))
    except TenloomError:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}") from None


def var(dtype: object, name: str = UNNAMED) -> Var:
    """An older spelling of `T.int32()` and its kin."""
    return Var(name, dtype)


def SizeVar(name: str, dtype: object) -> Var:
    return _SizeVar(name, dtype)


def IntImm(dtype: object, value: float) -> object:
    return ScalarType(as_dtype(dtype))(value)


FloatImm = IntImm


def Range(begin: object, end: object) -> tuple[object, object]:
    """The range of a block's axis."""
    return begin, end


def target(name: str) -> str:
    """A target, for `T.func_attr`. It is `build` that chooses one."""
    return str(name)
