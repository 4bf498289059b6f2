"""The arguments that trials run on, and when two results count as the same."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenloom.auto.tuning.task import TuningTask
from tenloom.errors import ArgumentError, diagnosis
from tenloom.ir.dtype import DType
from tenloom.ir.expr import Expr, Var
from tenloom.ir.index import as_index
from tenloom.ir.visit import ordered
from tenloom.runtime.dlpack import Array
from tenloom.runtime.ndarray import array
from tenloom.runtime.shapes import evaluate
from tenloom.tensor.compute import FormulaOp
from tenloom.tensor.graph import operations, position_inputs
from tenloom.tensor.tensor import PlaceholderOp, Tensor

Argument = Tensor | Var

_MOST_ELEMENTS, _MOST_STEPS = 2**20, 2**27  # Of an argument and of a stage, for made-up sizes.


@dataclass(frozen=True)
class Blank:
    """An array that each worker makes for itself."""

    shape: tuple[int, ...]
    dtype: DType

    def filled(self, seed: int, is_positive: bool) -> Array:
        """Whole numbers or sixteenths, never zero, whose sums are mostly exact in any order."""
        high = 16 if self.dtype.is_float else 127  # Products of such bytes show any saturation.
        low = 0 if is_positive or self.dtype.numpy.kind in "ub" else -high
        values = np.random.default_rng(seed).integers(low, high, self.shape, np.int8)
        values = np.asarray(values % 2 if self.dtype == "bool" else values + (values >= 0))
        scaled = values / np.float32(16) if self.dtype.is_float else values
        return np.asarray(scaled, self.dtype.numpy)


Sample = Blank | Array | float


def samples_for(args: Sequence[Argument], inputs: Any, definition: TuningTask) -> list[Sample]:
    """What to pass for each argument, given the user's `inputs`."""
    tensors = [arg for arg in args if isinstance(arg, Tensor)]
    sizes = {var for tensor in tensors for extent in tensor.shape for var in extent.free_vars}
    variables = ordered(sizes.union(arg for arg in args if isinstance(arg, Var)))
    given = _given(inputs, args, [*tensors, *variables])
    arrays = {tensor: _array(tensor, given[tensor]) for tensor in tensors if tensor in given}
    values = {var: _number(var, given[var]) for var in variables if var in given}
    lengths = [x for t in arrays for x in zip(t.shape, arrays[t].shape, strict=False)]
    for extent, length in lengths * len(variables):
        _solve(as_index(extent), length, values)

    indexing = (tensor.op for op in definition.ops for tensor in position_inputs(op))
    sources = set(operations(indexing))
    positions = [t for t in tensors if is_input(t) and t.op in sources and t.dtype.is_integer]
    if missing := [tensor.name for tensor in positions if tensor not in arrays]:
        raise ArgumentError(
            diagnosis(
                f"tune needs a typical value for {', '.join(map(repr, missing))}",
                "It makes up no array of indices or lengths, since speed depends on those.",
                f"Pass inputs={{{', '.join(f'{name!r}: ...' for name in missing)}}}.",
            )
        )

    values |= {x: 0.5 if x.dtype.is_float else 1 for x in variables if x not in {*sizes, *values}}
    values |= _made_up_sizes(sizes - values.keys(), values, tensors, definition)

    def sample(arg: Argument) -> Sample:
        if isinstance(arg, Var):
            return values[arg]
        if arg in arrays and is_input(arg):
            return arrays[arg]
        shape = [max(0, evaluate(as_index(extent), values)) for extent in arg.shape]
        lanes = [arg.dtype.lanes] * (arg.dtype.lanes > 1)
        return Blank((*shape, *lanes), arg.dtype.with_lanes(1))

    return list(map(sample, args))


def _made_up_sizes(
    unknown: set[Var], known: dict[Var, float], tensors: list[Tensor], definition: TuningTask
) -> dict[Var, float]:
    """One value for them all: the greatest power of two that keeps a trial quick."""
    computes = [op for op in definition.ops if isinstance(op, FormulaOp)]
    nests = [[x.dom.extent for x in (*op.axis, *op.reduce_axis) if x.dom] for op in computes]

    def count(extents: Sequence[Expr], values: dict[Var, float]) -> int:
        fixed = (x for x in extents if x.free_vars <= values.keys() and not x.has_load)
        return math.prod(evaluate(as_index(x), values) for x in fixed)

    limits = [(x.shape, _MOST_ELEMENTS) for x in tensors] + [(x, _MOST_STEPS) for x in nests]
    for power in range(_MOST_ELEMENTS.bit_length() - 1, 2, -1):
        made: dict[Var, float] = dict.fromkeys(unknown, 2**power)
        if all(count(extents, known | made) <= most for extents, most in limits):
            break
    return made


def is_input(arg: Argument) -> bool:
    return isinstance(arg, Var) or isinstance(arg.op, PlaceholderOp)


def _given(inputs: Any, args: Sequence[Argument], known: list[Argument]) -> dict[Argument, Any]:
    if isinstance(inputs, list | tuple) and len(inputs) <= len(args):
        return {arg: x for arg, x in zip(args, inputs, strict=False) if x is not None}
    if not isinstance(inputs, Mapping | None):
        advice = "Give a dict by tensor, variable or name, or a list in the order of the arguments."
        raise ArgumentError(diagnosis("cannot match tune's inputs to its arguments", advice))
    given = {}
    for key, value in (inputs or {}).items():
        found = [x for x in known if x is key or (isinstance(key, str) and x.name == key)]
        if len(found) != 1:
            count = "several" if found else "none"
            raise ArgumentError(
                diagnosis(
                    f"the input {getattr(key, 'name', key)!r} is {count} of the kernel's own",
                    f"Use one of these objects, or its name: {', '.join(x.name for x in known)}.",
                )
            )
        given[found[0]] = value
    return given


def _array(tensor: Tensor, value: Any) -> Array:
    try:
        typed = np.asarray(value, tensor.dtype.numpy) if isinstance(value, list | tuple) else value
    except (OverflowError, TypeError, ValueError) as refusal:
        what = f"the input for '{tensor.name}' is not an array of {tensor.dtype}"
        raise ArgumentError(diagnosis(what, str(refusal))) from None
    return array(typed).numpy()


def _number(var: Var, value: Any) -> float:
    if not isinstance(value, numbers.Real if var.dtype.is_float else numbers.Integral):
        raise ArgumentError(diagnosis(f"'{var.name}' is {var.dtype}, but its input is {value!r}"))
    return value.item() if isinstance(value, np.generic) else value  # type: ignore[return-value]


def _solve(extent: Expr, length: int, values: dict[Var, float]) -> None:
    """Where an extent is a line in one unknown size. The kernel checks all the shapes later."""
    if len(unknown := extent.free_vars - values.keys()) == 1:
        (var,) = unknown
        first, second = (evaluate(extent, values | {var: n}) for n in (length, length + 1))
        if first != second:
            values[var] = length + (length - first) // (second - first)


def tolerance(definition: TuningTask) -> float:
    """What a change in the order of sums may do, in the least exact type that is computed."""
    dtypes = (x for op in definition.ops if not isinstance(op, PlaceholderOp) for x in op.dtypes)
    steps = (np.spacing(np.ones((), x.numpy)) for x in dtypes if x.is_float)
    return math.sqrt(max(map(float, steps), default=0.0))


def difference(found: Array, expected: Array, allowed: float) -> str:
    """It is empty if each element is near, next to its own size or to that of a typical one."""
    if np.array_equal(found, expected):
        return ""
    if expected.dtype.kind in "iub":
        is_near = found == expected
    else:
        found, expected = (x.astype(np.promote_types(x.dtype, "f4")) for x in (found, expected))
        finite = np.abs(expected[np.isfinite(expected)])
        typical = finite.mean(dtype=float) if finite.size else 0.0
        is_near = np.isclose(found, expected, allowed, allowed * typical, equal_nan=True)
    if is_near.all():
        return ""
    place = tuple(map(int, np.unravel_index(np.argmin(is_near), expected.shape)))
    return f"has {found[place]} at {list(place)}, where {expected[place]} is expected"
