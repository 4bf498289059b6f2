"""Conversions between types.

Those of 16-bit floats are spelled out where the CPU has none, because LLVM would call helpers that
a process need not have. So are bfloat16's, because the instructions flush subnormals, unless the
kernel does that anyway.
"""

from __future__ import annotations

from tenloom.codegen.llvm.builder import Builder
from tenloom.codegen.llvm.values import NO, Type, Value, memory_type, register_type
from tenloom.ir.dtype import FLOAT32, FLOAT64, HANDLE, UINT64, DType

_BIAS_GAP = (127 - 15) << 23  # Between the exponents of float32 and float16, in float32's place.


def convert(code: Builder, value: Value, source: DType, result: DType) -> Value:
    """What `Cast` means. Only the types' elements matter."""
    source, result = source.element, result.element
    if source == result:
        return value
    if source == HANDLE:
        return convert(code, code.cast("ptrtoint", value, "i64"), UINT64, result)
    if result == HANDLE:
        return code.cast("inttoptr", convert(code, value, source, UINT64), "ptr")
    if source.is_half:
        return convert(code, widen(code, value, source), FLOAT32, result)
    if result.is_half:
        return narrow(code, _before_narrowing(code, value, source, result), result)
    if result.is_bool:
        return code.compare("une" if source.is_float else "ne", value, 0)
    element, grows = register_type(result).element, result.bits > source.bits
    if source.is_float and result.is_float:
        return code.cast("fpext" if grows else "fptrunc", value, element)
    if source.is_float:
        return code.freeze(code.cast("fptosi" if result.is_signed else "fptoui", value, element))
    if result.is_float:
        return code.cast("sitofp" if source.is_signed else "uitofp", value, element)
    extension = "sext" if source.is_signed else "zext"
    return code.cast(extension if grows else "trunc", value, element)


def reinterpret(code: Builder, value: Value, source: DType, result: DType) -> Value:
    """The same bytes as another type."""
    if source.element == HANDLE:
        value = code.cast("ptrtoint", value, "i64")
    value = to_memory(code, value, source)
    if result.element == HANDLE:
        addresses = code.bitcast(value, register_type(UINT64.with_lanes(result.lanes)))
        return code.cast("inttoptr", addresses, "ptr")
    return from_memory(code, code.bitcast(value, memory_type(result)), result)


def to_memory(code: Builder, value: Value, dtype: DType) -> Value:
    return code.cast("zext", value, "i8") if dtype.is_bool else value


def from_memory(code: Builder, value: Value, dtype: DType) -> Value:
    return code.compare("ne", value, 0) if dtype.is_bool else value


def widen(code: Builder, value: Value, dtype: DType) -> Value:
    """A 16-bit float as the float32 that equals it. Any other value stays as it is."""
    if not dtype.is_half:
        return value
    if dtype.element == "float16" and _converts_float16(code):
        return code.cast("fpext", code.cast("bitcast", value, "half"), "float")
    bits = code.cast("zext", value, "i32")
    wide = _widen_float16(code, bits) if dtype.element == "float16" else code.op("shl", bits, 16)
    return code.cast("bitcast", wide, "float")


def narrow(code: Builder, value: Value, dtype: DType) -> Value:
    """The way back from `widen`, rounding to nearest even."""
    if not dtype.is_half:
        return value
    if dtype.element == "float16" and _converts_float16(code):
        return code.cast("bitcast", code.cast("fptrunc", value, "half"), "i16")
    has_instruction = dtype.element == "bfloat16" and code.target.has_feature("avx512bf16")
    if has_instruction and code.module.flushes_subnormals and value.type.lanes == 16:
        name = "@llvm.x86.avx512bf16.cvtneps2bf16.512"
        return code.cast("bitcast", code.call(Type("bfloat", 16), name, value), "i16")
    rounded = _narrow_float16 if dtype.element == "float16" else _narrow_bfloat16
    return code.cast("trunc", rounded(code, value), "i16")


def _converts_float16(code: Builder) -> bool:
    return code.target.architecture != "x86_64" or code.target.has_feature("f16c")


def _widen_float16(code: Builder, bits: Value) -> Value:
    magnitude = code.op("and", bits, 0x7FFF)
    moved = code.op("shl", magnitude, 13)
    subnormal = code.op("fmul", code.cast("sitofp", magnitude, "float"), 2.0**-24)
    finite = code.select(
        code.compare("slt", magnitude, 0x400),
        code.cast("bitcast", subnormal, "i32"),
        code.op("add", moved, _BIAS_GAP),
    )
    is_finite = code.compare("slt", magnitude, 0x7C00)
    wide = code.select(is_finite, finite, code.op("or", moved, 0x7F800000))
    return code.op("or", wide, code.op("shl", code.op("and", bits, 0x8000), 16))


def _narrow_float16(code: Builder, value: Value) -> Value:
    size = code.intrinsic("fabs", value)
    rebiased = code.op("sub", code.cast("bitcast", size, "i32"), _BIAS_GAP)
    normal = code.intrinsic("umin", _drop_bits(code, rebiased, 13), 0x7C00)
    # Floats just above a half are 2^-24 apart, as subnormals are, so this sum does the rounding.
    subnormal = code.op("and", code.cast("bitcast", code.op("fadd", size, 0.5), "i32"), 0x7FF)
    number = code.select(code.compare("olt", size, 2.0**-14), subnormal, normal)
    magnitude = code.select(code.compare("uno", value, value), 0x7E00, number)
    sign = code.op("and", code.op("lshr", code.cast("bitcast", value, "i32"), 16), 0x8000)
    return code.op("or", magnitude, sign)


def _narrow_bfloat16(code: Builder, value: Value) -> Value:
    rounded = _drop_bits(code, code.cast("bitcast", value, "i32"), 16)
    return code.select(code.compare("uno", value, value), 0x7FC0, rounded)


def _drop_bits(code: Builder, bits: Value, count: int) -> Value:
    """Shift right, rounding to nearest even."""
    is_odd = code.op("and", code.op("lshr", bits, count), 1)
    biased = code.op("add", code.op("add", bits, (1 << count - 1) - 1), is_odd)
    return code.op("lshr", biased, count)


def _before_narrowing(code: Builder, value: Value, source: DType, result: DType) -> Value:
    """A float32 that rounds to the same 16-bit float as `value` does.

    Rounding to nearest twice can land on a false tie. Rounding to odd first cannot.
    """
    # An integer that float32 would round is far beyond float16's range.
    if source.is_integer and source.bits >= 32 and result == "bfloat16":
        if source.bits == 64:
            value = _to_odd_53_bits(code, value, source)
        value, source = convert(code, value, source, FLOAT64), FLOAT64
    nearest = convert(code, value, source, FLOAT32)
    if source != FLOAT64:
        return nearest
    back = code.cast("fpext", nearest, "double")
    grew = code.compare("ogt", code.intrinsic("fabs", back), code.intrinsic("fabs", value))
    truncated = code.op("sub", code.cast("bitcast", nearest, "i32"), code.cast("zext", grew, "i32"))
    inexact = code.cast("zext", code.compare("one", back, value), "i32")
    return code.cast("bitcast", code.op("or", truncated, inexact), "float")


def _to_odd_53_bits(code: Builder, value: Value, source: DType) -> Value:
    """An integer that float64 holds exactly: a large one's low 11 bits become one sticky bit."""
    sticky = code.op("add", code.op("and", value, 0x7FF), 0x7FF)
    odd = code.op("and", code.op("or", value, sticky), ~0x7FF)
    size = code.intrinsic("abs", value, NO) if source.is_signed else value
    return code.select(code.compare("ult", size, 1 << 53), value, odd)
