"""What an importer gives to `tl.compile`: a module, and how a caller's values reach its graph.

The public graph "main" is flat. It takes each input that is not fixed, then its state, and then the
seed if it has one. It gives a tuple of each output that is not fixed, then the new value of each
input that is written, and then its new state.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np

from tenloom.errors import TenloomError, diagnosis
from tenloom.ir.function import IRModule

# Each extent is a constant, the name of a symbolic size, or None for a size with no name.
Dimensions = Sequence[int | str | None]


class Passing(StrEnum):
    """What an input or an output is, to the caller and to the graph. Saved models hold these."""

    TENSOR = "tensor"
    NUMBER = "number"  # A Python number, and in the graph a tensor with no axes.
    SIZE = "size"  # A Python integer, and in the graph a shape of one extent.
    SHAPE = "shape"  # A tuple of integers, and in the graph a shape.
    FIXED = "fixed"  # Always the same number, string or None. The graph does not see it.


class Port(NamedTuple):
    """An input or an output, under the user's name for it. Only a fixed one has a `value`.

    It has a `dtype` only if graphs lack its type, such as "int4". The graph then has it as uint8.
    """

    name: str
    passing: Passing = Passing.TENSOR
    value: bool | int | float | str | None = None
    dtype: str | None = None


def is_narrow(dtype: str) -> bool:
    """Whether NumPy's name for a type is one of those that ml_dtypes keeps in a byte."""
    return dtype.startswith(("float8_", "float6_", "float4_", "int4", "uint4", "int2", "uint2"))


@dataclass(frozen=True)
class Imported:
    """`written` has positions in `inputs`. A seed is an int64 with no axes, new at each call.

    `state` has the name and the first value of each array that is kept from call to call.
    """

    mod: IRModule
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    written: Sequence[int] = ()
    has_seed: bool = False
    state: Mapping[str, np.ndarray[Any, Any]] = field(default_factory=dict)


@dataclass(frozen=True)
class Known:
    """What an import may assume of the inputs, by name, beyond what the source declares.

    A shape takes the place of the declared one, and may give a rank where none is declared. An
    input whose value is known is still a parameter of the graph, which may leave it unused.
    """

    shapes: Mapping[str, Dimensions] = field(default_factory=dict)
    values: Mapping[str, np.ndarray[Any, Any]] = field(default_factory=dict)


class NeedsInput(TenloomError):
    """An importer cannot go on without the values, or the constant shapes, of some inputs.

    `tl.compile` then imports again with those `Known`, for each call that has new ones. `reason`
    is a clause such as "node 'sum_3' takes its axes from it".
    """

    def __init__(
        self, reason: str, values: Collection[str] = (), shapes: Collection[str] = ()
    ) -> None:
        self.reason, self.values, self.shapes = reason, tuple(values), tuple(shapes)
        needs = [f"the value of '{x}'" for x in values] + [f"the shape of '{x}'" for x in shapes]
        what = f"the import needs {' and '.join(needs)}: {reason}"
        super().__init__(diagnosis(what, "tl.compile builds for that at each call."))

    def __reduce__(self) -> tuple[Any, ...]:
        return NeedsInput, (self.reason, self.values, self.shapes)
