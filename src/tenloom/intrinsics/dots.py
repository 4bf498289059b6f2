"""Each CPU's way to multiply groups of four bytes and add them into 32-bit totals."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tenloom.ir.expr import Expr
from tenloom.target import Target
from tenloom.tensor.handwritten.calls import call_llvm_pure_intrin

GROUP = 4


@dataclass(frozen=True)
class Dot:
    """`step(totals, a, b)` adds the products of two vectors, each of `columns` groups.

    `a` has elements of `a_dtype`, and `b` signed bytes. With `is_offset`, A has the other
    signedness, and is moved by 128 to fit. Each column has `sums` adjacent totals. `rows` by
    `vectors` of those fill the registers.
    """

    name: str
    step: Callable[[Expr, Expr, Expr], Expr]
    a_dtype: str
    columns: int
    rows: int
    vectors: int
    sums: int = 1
    is_offset: bool = False


def best_dot(target: Target, dtype: str) -> Dot:
    """The fastest way that `target` has to multiply `dtype`, int8 or uint8, by int8."""
    match name := target.machine.byte_dot if target.kind.name == "llvm" else "portable":
        case "avx512_vnni":
            return Dot(name, _vnni, "uint8", 16, 12, 2, is_offset=dtype == "int8")
        case "avx2":
            return Dot(name, _avx2, "int16", 4, 6, 2, sums=2)
        case "arm_dotprod":
            return Dot(name, _arm, "int8", 4, 6, 4, is_offset=dtype == "uint8")
    return Dot(name, _portable, "int16", 2, 3, 2, sums=GROUP)


def _vnni(totals: Expr, a: Expr, b: Expr) -> Expr:
    return call_llvm_pure_intrin(totals.dtype, "llvm.x86.avx512.vpdpbusd.512", totals, a, b)


def _avx2(totals: Expr, a: Expr, b: Expr) -> Expr:
    # vpmaddubsw takes bytes as they are, but its 16-bit sums saturate.
    name = "llvm.x86.avx2.pmadd.wd"
    return totals + call_llvm_pure_intrin(totals.dtype, name, a, b.astype(a.dtype))


def _arm(totals: Expr, a: Expr, b: Expr) -> Expr:
    name = "llvm.aarch64.neon.sdot.v4i32.v16i8"
    return call_llvm_pure_intrin(totals.dtype, name, totals, b, a)


def _portable(totals: Expr, a: Expr, b: Expr) -> Expr:
    # The product of two bytes, of which one is signed, fits in 16 bits.
    return totals + (a * b.astype(a.dtype)).astype(totals.dtype)
