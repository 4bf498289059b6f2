"""Dot-product instructions: each 32-bit lane adds the products of a few narrow pairs to a total."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class DotInstruction:
    """`total + sum(first[k] * second[k])` in each lane, for as many `k` as fill its 32 bits.

    `spellings` has LLVM's name for it, by the feature that gives it, for vectors of so many bytes.
    One that `adds` takes the total as its first operand, and the others leave that to an addition.
    """

    name: str
    total: str
    first: str
    second: str
    terms: int
    spellings: tuple[tuple[str, int, str], ...]
    adds: bool = True


# The fastest come first.
DOT_INSTRUCTIONS = (
    DotInstruction(
        "vpdpbusd",
        *("int32", "uint8", "int8", 4),
        (
            ("avx512vnni", 64, "x86.avx512.vpdpbusd.512"),
            ("avxvnni", 32, "x86.avx512.vpdpbusd.256"),
        ),
    ),
    DotInstruction(
        "vpmaddwd",
        *("int32", "int16", "int16", 2),
        (
            ("avx512bw", 64, "x86.avx512.pmaddw.d.512"),
            ("avx2", 32, "x86.avx2.pmadd.wd"),
            ("sse2", 16, "x86.sse2.pmadd.wd"),
        ),
        adds=False,
    ),
    DotInstruction(
        "vdpbf16ps",
        *("float32", "bfloat16", "bfloat16", 2),
        (("avx512bf16", 64, "x86.avx512bf16.dpbf16ps.512"),),
    ),
    DotInstruction(
        "sdot", *("int32", "int8", "int8", 4), (("dotprod", 16, "aarch64.neon.sdot.v4i32.v16i8"),)
    ),
    DotInstruction(
        "bfdot",
        *("float32", "bfloat16", "bfloat16", 2),
        (("bf16", 16, "aarch64.neon.bfdot.v4f32.v8bf16"),),
    ),
)
