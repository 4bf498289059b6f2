"""The values that the rules plan for, where an extent is not known until the call."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from types import MappingProxyType

from tenloom.arith.facts import Facts
from tenloom.arith.poly import Poly, poly
from tenloom.arith.simplify import simplify
from tenloom.ir.dtype import INDEX, UINT32
from tenloom.ir.expr import Cast, Expr, IntImm, Var
from tenloom.ir.index import as_index
from tenloom.ir.visit import substitute, walk
from tenloom.tensor.axis import axis_vars
from tenloom.tensor.definition import Definition
from tenloom.tensor.tensor import Tensor

ASSUMED_SIZE = 512
ASSUMED_RAGGED_LENGTH = 32

TYPICAL_SIZES = "tir.typical_sizes"  # A kernel's attribute, with a value for each of `sizes_of`.

_typical: ContextVar[Mapping[Var, int]] = ContextVar("typical sizes", default=MappingProxyType({}))


@contextmanager
def planning_for(sizes: Mapping[Var, int]) -> Iterator[None]:
    """Within this, the rules expect these values. What they make is still right for any."""
    token = _typical.set(sizes)
    try:
        yield
    finally:
        _typical.reset(token)


def is_typical(extent: Expr) -> bool:
    """Whether more is known of an extent than the rules would assume."""
    return not extent.free_vars or not extent.free_vars.isdisjoint(_typical.get())


def sizes_of(definition: Definition) -> list[Var]:
    """Its sizes, in an order that equal definitions share."""
    parts = [y for x in definition.args for y in (x.shape if isinstance(x, Tensor) else [x])]
    return [node for node in walk(*parts) if isinstance(node, Var)]


def estimate(extent: Expr) -> int:
    """The value of an extent, or a guess at it. It is at least 1."""
    index = as_index(extent)
    if isinstance(index, IntImm):
        return max(1, index.value)
    if index.has_load:  # What margins leave of a range may be all of it.
        terms = poly(index).terms.items()
        kept = {x: weight for x, weight in terms if weight > 0 or not _is_margin(x[0])}
        index = Poly(poly(index).constant, kept).expr
    if index.has_load or axis_vars([index]):
        return ASSUMED_RAGGED_LENGTH
    typical = _typical.get()
    return _guess(index, frozenset((x, typical.get(x, ASSUMED_SIZE)) for x in index.free_vars))


def _is_margin(node: Expr) -> bool:
    return isinstance(node, Cast) and node.dtype == INDEX and node.value.dtype == UINT32


@lru_cache(maxsize=1024)  # Each candidate tile asks again.
def _guess(index: Expr, values: frozenset[tuple[Var, int]]) -> int:
    value = simplify(substitute(index, {var: IntImm(INDEX, x) for var, x in values}), Facts())
    return max(1, value.value) if isinstance(value, IntImm) else ASSUMED_SIZE
