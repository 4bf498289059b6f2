"""A schedule: a stage for each operation, and the primitives that add stages."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tenloom.errors import ScheduleError, diagnosis
from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.ir.saving.pickling import Saved
from tenloom.schedule.groups import Group
from tenloom.schedule.history import Step, primitive
from tenloom.schedule.rewriting import bounding, caching, factoring, matrices, precomputing
from tenloom.schedule.stage import Stage, add_stage, as_scope, original
from tenloom.tensor.axis import IterVar
from tenloom.tensor.graph import operations, position_inputs, producers_first
from tenloom.tensor.tensor import Operation, PlaceholderOp, Tensor, as_tensors, one_or_all


class Schedule(Saved):
    """Make one with `te.create_schedule`. Index it by a tensor or an operation for its stage."""

    def __init__(self, outputs: Sequence[Operation]) -> None:
        self.outputs = tuple(outputs)
        self.created: list[Stage] = []
        self.history: list[Step] = []
        self.groups: list[Group] = []
        self.positive: dict[Expr, str] = {}  # Run-time factors, and what each is the factor of.
        self.margins: dict[object, Sequence[Tensor]] = {}  # By the mask that they come from.
        self.stage_map: dict[Operation, Stage] = {}
        for op in operations(outputs):
            add_stage(self, op)

    def __getitem__(self, key: Tensor | Operation | Stage) -> Stage:
        if isinstance(key, Stage) and key.schedule is self:
            return key
        op = key.op if isinstance(key, Tensor) else key
        if not isinstance(op, Operation) or op not in self.stage_map:
            outputs = ", ".join(f"'{op.name}'" for op in self.outputs)
            raise ScheduleError(
                diagnosis(
                    f"'{getattr(key, 'name', key)}' is not part of this schedule",
                    f"The schedule has only its outputs ({outputs}) and what they read.",
                )
            )
        return self.stage_map[op]

    def __contains__(self, key: Tensor | Operation) -> bool:
        return (key.op if isinstance(key, Tensor) else key) in self.stage_map

    @property
    def stages(self) -> list[Stage]:
        """Every stage, each after those that it reads.

        Those that give positions come as early as they can, since any region may depend on them.
        """

        def inputs(stage: Stage) -> list[Stage]:
            return [self[t] for t in (*position_inputs(stage.op), *stage.op.input_tensors)]

        order = producers_first([self[op] for op in self.outputs], inputs)
        positions = {self[t] for stage in order for t in position_inputs(stage.op)}
        early = [x for x in order if x in positions and not isinstance(x.op, PlaceholderOp)]
        return producers_first(early + order, inputs) if early else order

    def script(self) -> str:
        """The Python calls that make this schedule, as `s`, from variables for its outputs."""
        from tenloom.schedule.printer import format_schedule

        return format_schedule(self)

    def __repr__(self) -> str:
        return self.script()

    def normalize(self) -> Schedule:
        """This schedule. TVM needs the call before inferring bounds, and tenloom does not."""
        return self

    def create_group(self, outputs: Any, inputs: Any, include_inputs: bool = False) -> Group:
        """The stages on the way from the tensors `inputs` to `outputs`, to be attached as one."""
        ends = [[self[t] for t in as_tensors(x, "a group's ends")] for x in (outputs, inputs)]
        group = Group(self, ends[0], ends[1], bool(include_inputs))
        if not group.stages:
            why = "Its outputs must read its inputs, directly or through other stages."
            raise ScheduleError(diagnosis("the group would have no stages", why))
        self.groups.append(group)
        return group

    @primitive
    def cache_read(self, tensor: Tensor, scope: str, readers: Any) -> Tensor:
        """A copy of `tensor` in `scope`, which `readers` read in its place."""
        source, scope = original(self, tensor), as_scope(scope)
        stages = [self[r] for r in (readers if isinstance(readers, list | tuple) else [readers])]
        return caching.cache_read(source, scope, stages)

    @primitive
    def cache_widened(self, tensor: Tensor, scope: str, reader: Any) -> Tensor:
        """`cache_read` of 16-bit floats into float32, so that `reader` need not convert each."""
        return caching.cache_read(original(self, tensor), as_scope(scope), [self[reader]], True)

    @primitive
    def cache_write(self, tensor: Any, scope: str) -> Any:
        """A stage in `scope` that does the work of `tensor`'s, which becomes a copy of it.

        The cache's axes are the stage's spatial loops as they are now. A reduction moves to it.
        """
        tensors = as_tensors(tensor, "what cache_write caches")
        if len({self[tensor] for tensor in tensors}) != 1:
            raise ScheduleError(diagnosis("cache_write takes the outputs of one stage"))
        outputs = caching.cache_write(self[tensors[0]], as_scope(scope))
        chosen = [outputs[tensor.value_index] for tensor in tensors]
        return chosen[0] if isinstance(tensor, Tensor) else chosen

    @primitive
    def cache_accumulators(self, tensor: Tensor, scope: str) -> Any:
        """`cache_write`, but in float32 for a sum of 16-bit floats, which accumulates in that."""
        return one_or_all(caching.cache_write(self[tensor], as_scope(scope), is_wide=True))

    def precompute(self, tensor: Tensor, value: Any, axes: Any, scope: str) -> Tensor:
        """A stage in `scope` that holds `value`, a part of `tensor`'s formula, which then reads it.

        Its dimensions are `axes`, which are the stage's own in any order, spatial or reduction.
        None gives a dimension of one element.
        """
        values = precomputing.compute_op(self[tensor]).formula.values
        path = precomputing.path_to(values, ops.convert(value))
        return self._precompute(tensor, path, list(axes), scope)

    @primitive
    def _precompute(self, tensor: Tensor, path: list[int], axes: list[Any], scope: str) -> Tensor:
        return precomputing.precompute(self[tensor], path, axes, as_scope(scope))

    @primitive
    def absorb_inlined(self, tensor: Tensor) -> None:
        """Write the stages that are inlined into `tensor`'s formula, for `precompute` to cut."""
        precomputing.absorb_inlined(self[tensor])

    @primitive
    def rfactor(self, tensor: Tensor, axis: IterVar, factor_axis: int = 0) -> Any:
        """A partial result for each step of the reduction loop `axis`. `tensor` then joins them.

        `axis` becomes their spatial axis number `factor_axis`, free to be vectorized or parallel.
        """
        return one_or_all(factoring.rfactor(self[tensor], axis, factor_axis))

    @primitive
    def as_matmul(
        self,
        tensor: Tensor,
        rows: Any,
        columns: Any,
        tile: Any = (1, 1, 1),
        layout: str = "nn",
        terms: Any = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Two matrices and their product, of which a sum such as a convolution becomes a copy.

        The axes in `rows` are fused into one, as are `columns` and `terms`, and zeros pad the three
        to multiples of the `tile`. A "t" in the `layout` transposes that matrix.
        """
        return matrices.as_matmul(self[tensor], rows, columns, terms, tile, layout)

    @primitive
    def bound_terms(
        self, tensor: Tensor, rows: IterVar | None = None, factor: int = 1, scan: bool = False
    ) -> list[Tensor]:
        """Loop a reduction over only the terms that its mask leaves. The result is the new stages.

        Each `factor` steps of the axis `rows` share one range. With `scan`, a mask may be data.
        """
        return bounding.bound_terms(self[tensor], rows, factor, bool(scan))


def create_schedule(ops: Any) -> Schedule:
    """The default schedule of one or more outputs: each stage whole, in plain loops, in turn."""
    given = ops if isinstance(ops, list | tuple) else [ops]
    outputs = [item.op if isinstance(item, Tensor) else item for item in given]
    if not outputs or not all(isinstance(op, Operation) for op in outputs):
        raise ScheduleError(
            diagnosis(f"cannot schedule {ops!r}", "Pass the output's op, or a list of them.")
        )
    return Schedule(list(dict.fromkeys(outputs)))
