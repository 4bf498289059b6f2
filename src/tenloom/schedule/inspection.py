"""What a program can read of a stage, under TVM's names and in TVM's numbers."""

from __future__ import annotations

from collections import defaultdict
from types import SimpleNamespace
from typing import Any

from tenloom.ir import ops
from tenloom.ir.stmt import LoopKind
from tenloom.ir.support.containers import String
from tenloom.schedule.pragmas import UNROLL_LIMIT
from tenloom.tensor.axis import IterType, IterVar

_LOOP_KINDS = {
    LoopKind.UNROLLED: IterType.Unrolled,
    LoopKind.VECTORIZED: IterType.Vectorized,
    LoopKind.PARALLEL: IterType.Parallelized,
}


class Inspectable:
    """The read-only half of `Stage`."""

    attach_type = property(lambda self: 2 if self.is_inlined else 4 if self.attachment else 1)
    attach_ivar = property(lambda self: self.attachment and self.attachment.axis)
    attach_stage = property(lambda self: self.attachment and self.attachment.host)
    is_output = property(lambda self: self.origin_op in self.schedule.outputs)

    @property
    def iter_var_attrs(self: Any) -> dict[IterVar, Any]:
        """How each loop that is not a plain one runs."""
        found: dict[IterVar, Any] = defaultdict(
            lambda: SimpleNamespace(iter_type=0, bind_thread=None, pragma_keys=[], pragma_values=[])
        )
        for axis, mark in self.marks.items():
            found[axis].iter_type = _LOOP_KINDS.get(mark.kind, IterType.DataPar)
            found[axis].bind_thread = mark.thread
        for axis, limit in self.unroll_limits.items():
            found[axis].pragma_keys.append(String(UNROLL_LIMIT))
            found[axis].pragma_values.append(ops.const(limit))
        if tile := self.tensorized:
            found[tile.axis].iter_type = IterType.Tensorized
            found[tile.axis].tensor_intrin = tile.intrin
        return dict(found)

    def same_as(self, other: object) -> bool:
        return self is other
