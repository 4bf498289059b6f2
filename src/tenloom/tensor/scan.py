"""Recurrences along the first axis."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

from tenloom.arith.poly import poly
from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir.expr import Expr
from tenloom.ir.index import as_index
from tenloom.ir.ranges import Interval
from tenloom.tensor.axis import AxisKind, IterVar
from tenloom.tensor.tags import scoped
from tenloom.tensor.tensor import Operation, PlaceholderOp, Tensor, as_tensors, one_or_all

Tensors = tuple[Tensor, ...]


class ScanOp(Operation):
    """Each output starts with the rows of its `init`, and goes on with those of its `update`.

    The updates read the rows so far through `state_placeholder`.
    """

    def __init__(
        self,
        name: str,
        init: Tensors,
        update: Tensors,
        state: Tensors,
        tag: str = "",
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(name, tag, attrs)
        self.init, self.update, self.state_placeholder = init, update, state
        self.shapes = tuple(tensor.shape for tensor in state)
        self.dtypes = tuple(tensor.dtype for tensor in state)
        first, rows = as_index(init[0].shape[0]), as_index(state[0].shape[0])
        self.steps = Interval(first, (poly(rows) - poly(first)).expr)
        self.scan_axis = IterVar(f"{name}.idx", AxisKind.SCAN, self.steps)

    @property
    def input_tensors(self) -> Tensors:
        return tuple(dict.fromkeys(self.init + self.update))

    @property
    def root_axes(self) -> tuple[IterVar, ...]:
        return (self.scan_axis,)

    def reading(self, replacements: Mapping[Tensor, Tensor]) -> Operation:
        changed = copy.copy(self)
        vars(changed).pop("outputs", None)
        changed.init = tuple(replacements.get(tensor, tensor) for tensor in self.init)
        changed.update = tuple(replacements.get(tensor, tensor) for tensor in self.update)
        return changed


def scan(
    init: Any,
    update: Any,
    state_placeholder: Any,
    inputs: Any = None,
    name: str = "scan",
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
) -> Any:
    """A recurrence along the first axis. Each argument is a tensor, or a list with one per state.

    `init` gives the first rows. `update[t]` gives each later row, and may read the rows of
    `state_placeholder` before `t`. `inputs` is not needed: the definitions show what they read.
    """
    inits = as_tensors(init, f"the init of '{name}'")
    updates = as_tensors(update, f"the update of '{name}'")
    states = as_tensors(state_placeholder, f"the state of '{name}'")
    if not len(inits) == len(updates) == len(set(states)) == len(states) > 0:
        raise DefinitionError(
            diagnosis(f"'{name}' needs one init and one update for each state placeholder")
        )
    for first, step, state in zip(inits, updates, states, strict=True):
        if not isinstance(state.op, PlaceholderOp) or state.ndim == 0:
            raise DefinitionError(
                diagnosis(f"the state '{state.name}' of '{name}' must be a placeholder with axes")
            )
        _check_fit(state, state, states[0].shape[:1] + state.shape[1:], name)
        _check_fit(step, state, state.shape, name)
        _check_fit(first, state, inits[0].shape[:1] + state.shape[1:], name)
    return one_or_all(ScanOp(name, inits, updates, states, scoped(tag), attrs).outputs)


def _check_fit(part: Tensor, state: Tensor, shape: tuple[Expr, ...], name: str) -> None:
    found, wanted = ([poly(as_index(x)).expr for x in s] for s in (part.shape, shape))
    if part.dtype != state.dtype or part.ndim != state.ndim or found != wanted:
        raise DefinitionError(
            diagnosis(
                f"'{part.name}' does not fit the state '{state.name}' of '{name}'",
                f"It must be {state.dtype} of shape {shape}, but is {part.dtype} of {part.shape}.",
            )
        )
