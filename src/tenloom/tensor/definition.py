"""What a kernel computes, before it has a schedule."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from tenloom.ir.expr import Var
from tenloom.ir.saving.hashing import StructuralHash, structural_hash
from tenloom.tensor import saving  # noqa: F401  (It tells the hash what a tensor holds.)
from tenloom.tensor.axis import same_size
from tenloom.tensor.compute import ComputeOp
from tenloom.tensor.graph import operations
from tenloom.tensor.tensor import Operation, PlaceholderOp, Tensor
from tenloom.tensor.update import UpdateOp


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

    @cached_property
    def updated_inputs(self) -> dict[Tensor, Tensor]:
        """For each output that is an update of an input, that input. Nothing else reads either."""
        reads = Counter(x for op in self.stages for x in op.input_tensors)
        found = {}
        for output in (x for x in self.outputs if not reads[x]):
            match output.op:
                case UpdateOp(initial=[Tensor(op=ComputeOp(input_tensors=[source]) as copy)]):
                    is_copy = source.ndim == output.ndim and copy.body[0] is source(*copy.axis)
                    is_whole = is_copy and all(map(same_size, source.shape, output.shape))
                    if is_whole and reads[source] == 1 and source in set(self.inputs):
                        found[output] = source
        return found

    def in_place(self, output: Tensor) -> Definition:
        """The kernel that finds the initial value of one of `updated_inputs` in the output's array.

        It no longer takes that input, and copies nothing.
        """
        assert isinstance(output.op, UpdateOp)
        source, new = self.updated_inputs[output], output.op.with_parts((), output.op.formula)
        args = [new.output(0) if x is output else x for x in self.args if x is not source]
        return Definition(args, [new.output(0) if x is output else x for x in self.outputs])
