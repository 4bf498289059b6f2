"""Flattening."""

from __future__ import annotations

from dataclasses import replace

from tenloom.arith.poly import poly
from tenloom.ir.buffer import Buffer
from tenloom.ir.function import Function
from tenloom.passes.accesses import Indices, map_accesses


def flatten(function: Function) -> Function:
    """Give every access one offset.

    A[i, j + 1]    ->    A[i * 30 + j + 1]
    """
    return replace(function, body=map_accesses(function.body, _flat))


def _flat(buffer: Buffer, indices: Indices) -> tuple[Buffer, Indices]:
    return buffer, (poly(buffer.offset(indices)).expr,) if len(indices) > 1 else indices
