"""Parts of the operators that are written as loops."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from tenloom.ir import ops
from tenloom.ir.expr import Var
from tenloom.tensor.handwritten.builder import BufferVar, IRBuilder


@contextmanager
def every_index(ib: IRBuilder, shape: Sequence[Any], parallel: bool = False) -> Iterator[list[Var]]:
    """A loop for each axis. With `parallel`, the outermost is that has more than one step."""
    shared = next((axis for axis, extent in enumerate(shape) if parallel and extent != 1), None)
    with ExitStack() as loops:
        yield [
            loops.enter_context(
                ib.for_range(0, extent, kind="parallel" if axis == shared else "serial")
            )
            for axis, extent in enumerate(shape)
        ]


def counter(ib: IRBuilder, name: str, start: Any = 0) -> BufferVar:
    """An int64 variable of hand-written loops, which is element 0 of what this gives."""
    cell = ib.allocate("int64", 1, name, "local")
    cell[0] = ops.astype(start, "int64")
    return cell
