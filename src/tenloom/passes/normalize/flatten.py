"""Flattening."""

from __future__ import annotations

from dataclasses import replace

from tenloom.arith.poly import poly
from tenloom.ir.buffer import Buffer
from tenloom.ir.function import Function
from tenloom.passes.memory.accesses import Indices, map_accesses
from tenloom.passes.normalize.simplify import simplify_function


def flatten(function: Function) -> Function:
    """Give every access one offset, and simplify, which puts fused axes back together.

    A[i, j + 1]           ->    A[i * 30 + j + 1]
    A[f // 30, f % 30]    ->    A[f]
    """
    return simplify_function(replace(function, body=map_accesses(function.body, _flat)))


def _flat(buffer: Buffer, indices: Indices) -> tuple[Buffer, Indices]:
    return buffer, (poly(buffer.offset(indices)).expr,) if len(indices) > 1 else indices
