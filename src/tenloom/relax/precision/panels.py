"""The order in which narrow weights are stored, which is that in which register tiles read them.

    rows[batch..., column, k]    ->    panels[batch..., column // width, k // terms,
                                              column % width * terms + k % terms]

Where the values have 4 bits, a byte holds a step of `terms` and the one after it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenloom.arith.counts import evened
from tenloom.auto.cpu.products.register_tiles import usual_width
from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.ir.index import as_index
from tenloom.target.machines import Cpu
from tenloom.tensor.tensor import Tensor


def panel_width(columns: int, machine: Cpu) -> int:
    return evened(columns, usual_width(machine, 4), machine.lanes(4))


@dataclass(frozen=True)
class Panels:
    width: int
    terms: int = 1
    has_nibbles: bool = False

    @property
    def step(self) -> int:
        """The values of a column that lie together."""
        return self.terms * (2 if self.has_nibbles else 1)

    def packed(self, rows: Any) -> Any:
        """The length of `rows` must be a multiple of `step`."""
        words = np.ascontiguousarray(rows).view(f"u{rows.itemsize * self.terms}")
        if self.has_nibbles:
            words = words[..., 0::2] | words[..., 1::2] << 4
        *batch, columns, steps = words.shape
        if tail := -columns % self.width:
            words = np.pad(words, [*[(0, 0)] * len(batch), (0, tail), (0, 0)])
        panels = words.reshape(*batch, -1, self.width, steps).swapaxes(-1, -2)
        return np.ascontiguousarray(panels).view(rows.dtype)

    def read(self, panels: Tensor, row: Sequence[Expr], first: Any, k: Expr) -> Expr:
        """The value that is `k` past the step `first`, given the batch and the column."""
        (*batch, column), k = map(as_index, row), as_index(k)
        lane = column % self.width * self.terms + k % self.terms
        value = panels(*batch, column // self.width, k // self.step + first, lane)
        if self.has_nibbles:
            return (value >> (k // self.terms % 2 * 4).astype(value.dtype)) & ops.const(
                15, value.dtype
            )
        return value
