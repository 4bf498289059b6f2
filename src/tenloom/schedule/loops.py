"""Finding a stage's loops, and saying why one cannot be used."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, SupportsIndex

from tenloom.errors import ScheduleError, diagnosis
from tenloom.ir.expr import IntImm
from tenloom.ir.index import INDEX_LIMIT
from tenloom.schedule.relations import ancestors, descendants
from tenloom.tensor.axis import AxisKind, IterVar
from tenloom.tensor.compute import ComputeOp
from tenloom.tensor.tensor import PlaceholderOp
from tenloom.tensor.update import UpdateOp

if TYPE_CHECKING:
    from tenloom.schedule.stage import Stage


def position_of(stage: Stage, axis: object, action: str) -> int:
    """Where `axis` is among the loops, or an error that says why it is not one."""
    require_loops(stage, action)
    for position, leaf in enumerate(stage.leaf_iter_vars):
        if leaf is axis:
            return position
    loops = f"The stage's loops are now {stage.leaf_iter_vars}."
    if not isinstance(axis, IterVar):
        why = (
            f"Pass an axis, such as s[tensor].op.axis[0]; this has the type {type(axis).__name__}."
        )
    elif axis in set(stage.all_iter_vars):
        heirs = descendants(stage.relations, axis)
        why = f"It was split or fused into {[x for x in stage.leaf_iter_vars if x in heirs]}."
    elif owners := [s for s in stage.schedule.created if axis in set(s.all_iter_vars)]:
        why = f"It belongs to stage '{owners[0].name}'."
    else:
        why = "It is no axis of this schedule. After cache_write or rfactor, use s[tensor].op's."
    raise refusal(stage, action, axis, why, loops)


def joined(stage: Stage, axes: Sequence[IterVar]) -> IterVar:
    """One loop for the axes, and for any of one step that lie between them."""
    leaves = stage.leaf_iter_vars
    places = [n for n, leaf in enumerate(leaves) if leaf in set(axes)]
    spanned = leaves[places[0] : places[-1] + 1] if places else []
    return axes[0] if len(axes) == 1 else stage.fuse(*spanned)


def surviving(stage: Stage, axis: IterVar) -> IterVar | None:
    """The innermost loop that stands for `axis`, which may since have been split or fused."""
    heirs = descendants(stage.relations, axis)
    return next((leaf for leaf in reversed(stage.leaf_iter_vars) if leaf in heirs), None)


def refusal(
    stage: Stage, action: str, axis: object, *details: str, line: str | None = None
) -> ScheduleError:
    what = f"cannot {action} axis '{axis}' of stage '{stage.name}'"
    return ScheduleError(diagnosis(what, *details, line=line))


def require_loops(stage: Stage, action: str) -> None:
    if isinstance(stage.op, PlaceholderOp):
        raise ScheduleError(
            diagnosis(
                f"cannot {action} '{stage.name}', which is an input and has no loops",
                "Use s.cache_read to make a stage that copies it.",
            )
        )


def require_independent(stage: Stage, axis: IterVar, action: str) -> None:
    position_of(stage, axis, action)
    if axis.kind is AxisKind.SPATIAL:
        return
    sources = ancestors(stage.relations, axis)
    root = next(root for root in stage.op.root_axes if root in sources)
    origin = f"'{axis}' is a" if root is axis else f"'{axis}' comes from the"
    origin += f" {axis.kind.value} axis" + ("" if root is axis else f" '{root}'")
    if axis.kind is AxisKind.SCAN:
        why = f"{origin}, so each iteration needs the one before."
        raise refusal(stage, action, axis, why, f"Instead {action} an axis of the update.")
    others = [f"'{x}'" for x in stage.leaf_iter_vars if x.kind is AxisKind.SPATIAL]
    if isinstance(stage.op, UpdateOp) and stage.op.replaces:
        why = f"{origin}, so its iterations may write the same element, and the last must win."
        advice = [f"Instead {action} {' or '.join(others)}."] if others else []
        raise refusal(stage, action, axis, why, *advice)
    raise refusal(
        stage,
        action,
        axis,
        f"{origin}, so its iterations add into the same element.",
        "Use s.rfactor on it first" + (f", or {action} {' or '.join(others)}." if others else "."),
    )


def dimension_of(stage: Stage, axis: IterVar, verb: str) -> int:
    """Which dimension of the stage's tensors `axis` runs along."""
    for dimension, own in enumerate(stage.op.axis):
        if own is axis:
            return dimension
    raise refusal(stage, verb, axis, f"Use one of its own axes: {list(stage.op.axis)}.")


def element_count(stage: Stage, axis: IterVar, count: object, verb: str) -> int:
    """What a user gave as a number of elements along an axis of a `te.compute`."""
    if not isinstance(stage.op, ComputeOp):
        raise refusal(stage, verb, axis, "Only a te.compute is computed in parts.")
    if not isinstance(count, SupportsIndex) or not 1 <= int(count) <= INDEX_LIMIT:
        raise refusal(stage, verb, axis, f"Give a constant count of at least 1, not {count!r}.")
    return int(count)


def whole_tiles(stage: Stage, axis: IterVar, multiple: object) -> int:
    """The size of the tiles that `axis` is to be rounded up to, once the tensor has room."""
    size = element_count(stage, axis, multiple, "round up")
    if axis.dom and isinstance(extent := axis.dom.extent, IntImm) and extent.value % size:
        raise refusal(
            stage,
            "round up",
            axis,
            f"Its {extent.value} elements are not whole tiles of {size}, and it has no others.",
            "Pad the definition, or let tensorize do that with tail='pad'.",
        )
    return size
