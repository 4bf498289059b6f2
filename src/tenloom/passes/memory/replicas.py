"""Several copies of a buffer, side by side in one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tenloom.arith.poly import poly
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import Broadcast, Expr
from tenloom.ir.stmt import Block
from tenloom.passes.memory.accesses import Indices, with_buffers


def replicated(buffer: Buffer, count: Expr) -> Buffer:
    strides = buffer.strides and (buffer.size, *buffer.strides)
    return replace(buffer, shape=(count, *buffer.shape), strides=strides or None)


def in_replica(block: Block, replicas: Mapping[Buffer, Buffer], number: Expr) -> Block:
    """`block` using, in place of each buffer, that copy of it among its `replicas`."""

    def moved(buffer: Buffer, indices: Indices) -> Indices:
        lanes = max((index.dtype.lanes for index in indices), default=1)
        if len(indices) == len(buffer.shape) and lanes == 1:
            return number, *indices
        start = (poly(number) * poly(buffer.size)).expr  # A lone index is a flat offset.
        return (indices[0] + (Broadcast(start, lanes) if lanes > 1 else start),)

    return with_buffers(block, replicas, moved)
