"""What a kernel computes, before it has a schedule."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from tenloom.ir.expr import Var
from tenloom.ir.saving.hashing import StructuralHash, structural_hash
from tenloom.tensor import saving  # noqa: F401  (It tells the hash what a tensor holds.)
from tenloom.tensor.graph import operations
from tenloom.tensor.tensor import Operation, PlaceholderOp, Tensor


@dataclass(frozen=True, eq=False)
class Definition:
    """The kernel takes `args`. It computes the `outputs` among them from the others."""

    args: Sequence[Tensor | Var]
    outputs: Sequence[Tensor]

    @cached_property
    def inputs(self) -> list[Tensor]:
        written = set(self.outputs)
        return [x for x in self.args if isinstance(x, Tensor) and x not in written]

    @property
    def scalars(self) -> list[Var]:
        return [x for x in self.args if isinstance(x, Var)]

    @cached_property
    def stages(self) -> list[Operation]:
        return [
            op for op in operations(x.op for x in self.outputs) if not isinstance(op, PlaceholderOp)
        ]

    @cached_property
    def hash(self) -> StructuralHash:
        """The key by which kernels are shared, and kept on disk."""
        return structural_hash(list(self.args))
