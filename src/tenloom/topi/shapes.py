"""What the operators share: checks on their arguments, and arithmetic on extents."""

from __future__ import annotations

import numbers
import re
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any, NoReturn

import numpy as np

from tenloom.arith.facts import Facts
from tenloom.arith.poly import poly
from tenloom.arith.simplify import simplify
from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.dtype import INDEX
from tenloom.ir.expr import ONE, ZERO, Expr, FloatImm, IntImm
from tenloom.ir.index import as_index
from tenloom.ir.visit import walk
from tenloom.tensor.axis import same_size
from tenloom.tensor.tensor import Tensor


def refuse(what: str, *details: str) -> NoReturn:
    raise DefinitionError(diagnosis(what, *details))


def described(tensor: Tensor) -> str:
    return f"'{tensor.name}' of shape {tensor.shape}"


def check_tensors(operator: str, *values: Any, rank: int | None = None) -> None:
    for value in values:
        if not isinstance(value, Tensor):
            refuse(
                f"{operator} needs a tensor, but got a {type(value).__name__}",
                "Make one with te.placeholder, te.compute or another operator.",
            )
        if rank not in (None, value.ndim):
            refuse(f"{operator} needs a tensor with {rank} axes, but got {described(value)}")


def check_extents(operator: str, a: Tensor, a_axis: int, b: Tensor, b_axis: int) -> None:
    if not same_size(a.shape[a_axis], b.shape[b_axis]):
        refuse(
            f"{operator} needs axis {a_axis} of {described(a)} "
            f"to be as long as axis {b_axis} of {described(b)}",
            "Give them the same number, or the same variable.",
        )


def check_choice(role: str, value: Any, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        refuse(f"{role} is {value!r}", f"Use one of {', '.join(map(repr, choices))}.")


def as_int(value: Any, role: str, least: int | None = None) -> int:
    if not isinstance(value, numbers.Integral | IntImm):
        refuse(f"{role} must be a constant integer, but is {value!r}")
    if least is not None and int(value) < least:
        refuse(f"{role} must be at least {least}, but is {value}")
    return int(value)


def as_number(value: Any) -> Any:
    """A constant, be it NumPy's or an expression, as Python's. Anything else stays as it is."""
    if isinstance(value, IntImm | FloatImm):
        return value.value
    return value.item() if isinstance(value, np.generic) else value


def as_list(value: Any) -> list[Any]:
    """A sequence, or one bare item, as a list."""
    return list(value) if np.iterable(value) and not isinstance(value, str) else [value]


def one_each(value: Any, count: int, role: str) -> list[Any]:
    """One value for each of `count` axes. A bare one stands for all."""
    values = list(value) if np.iterable(value) else [value] * count
    if len(values) != count:
        refuse(f"{role} must have {count} values, but is {value!r}")
    return values


def steps(value: Any, count: int, role: str) -> list[int]:
    """`one_each`, of positive constants."""
    return [as_int(x, role, least=1) for x in one_each(value, count, role)]


def as_axis(axis: Any, tensor: Tensor, added: int = 0) -> int:
    """The position of an axis, which counts from the end if negative, once some are `added`."""
    position, rank = as_int(axis, f"an axis of '{tensor.name}'"), tensor.ndim + added
    if not -rank <= position < rank:
        refuse(f"axis {position} is out of range for {described(tensor)}")
    return position % rank


def as_axes(axes: Any, tensor: Tensor) -> list[int]:
    """The positions of one axis, of several, or of all for `None`."""
    given = range(tensor.ndim) if axes is None else as_list(axes)
    positions = [as_axis(axis, tensor) for axis in given]
    if len(set(positions)) < len(positions):
        refuse(f"the axes {axes} name an axis of '{tensor.name}' twice")
    return positions


def layout_axes(layout: str, letters: str, tensor: Tensor) -> list[int]:
    """The position of each of `letters` among the axes that `layout` names."""
    names = re.findall("[A-Z]|[0-9]*[a-z]", str(layout))
    if (
        "".join(names) != layout
        or len(names) != tensor.ndim
        or any(names.count(x) != 1 or x.lower() in layout for x in letters)
    ):
        refuse(
            f"the layout {layout!r} does not fit {described(tensor)}",
            f"It needs a letter for each axis, and {', '.join(letters)} once each, not split.",
        )
    return [names.index(letter) for letter in letters]


def spliced(items: Sequence[Any], position: int, *new: Any, count: int = 1) -> list[Any]:
    """`items` with `new` in place of `count` of them."""
    return [*items[:position], *new, *items[position + count :]]


def tidy(size: Any, *extents: Expr) -> Any:
    """`size` simplified, as an int or in its variables' own type. No extent is negative."""
    facts = reduce(Facts.assuming, [e.LE(ZERO, as_index(x)) for x in extents], Facts())
    root = simplify(as_index(size, "an extent"), facts)
    done: dict[Expr, Any] = {}
    for node in walk(root, enter=lambda node: node.dtype == INDEX):
        match node:
            case IntImm(_, value):
                done[node] = value
            case e.Cast(_, inner):
                done[node] = inner
            case e.Binary(a, b):
                done[node] = type(node)(*ops.promote(done[a], done[b]))
            case e.Select(condition, a, b):
                done[node] = ops.select(condition, done[a], done[b])
            case _:
                done[node] = node
    return done[root]


def quotient(size: Any, divisor: Any) -> Any:
    """`size // divisor`, with a symbolic divisor cancelled if it is a factor."""
    a, b = as_index(size), as_index(divisor)
    exact = None if same_size(b, 0) else poly(a).over(poly(b))
    return tidy(a // b if exact is None else exact.expr)


def volume(extents: Iterable[Any]) -> Expr:
    """How many elements a shape has, as an index."""
    return reduce(ops.multiply, [ONE, *map(as_index, extents)])


def ravel(indices: Sequence[Any], extents: Sequence[Any]) -> Any:
    """The position of an element in row-major order."""
    flat = as_index(indices[0] if indices else 0)
    for index, extent in zip(indices[1:], extents[1:], strict=True):
        flat = flat * as_index(extent) + as_index(index)
    return flat


def unravel(flat: Expr, extents: Sequence[Any]) -> list[Expr]:
    """The indices of the element at a position in row-major order."""
    quotients = [flat // volume(extents[axis + 1 :]) for axis in range(len(extents))]
    return [x % as_index(extents[axis]) if axis else x for axis, x in enumerate(quotients)]
