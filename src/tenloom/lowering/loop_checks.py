"""The checks that all hand-written loops get, whether they come from text or from the builder."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Set

from tenloom.arith.facts import Facts
from tenloom.arith.poly import poly
from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir.expr import LE, ZERO, Expr, SizeVar, Var
from tenloom.ir.function import Function
from tenloom.ir.index import as_index
from tenloom.ir.stmt import Block, Check
from tenloom.ir.verify import IllFormed, verify
from tenloom.passes.distances import guard_distances
from tenloom.passes.normalize.sink_scratch import sink_scratch
from tenloom.passes.safety.races import refuse_races
from tenloom.passes.thread_loops import check_thread_loops


def require_well_formed(function: Function, user: str) -> None:
    """In a function that a user wrote, a fault is theirs. Errors call the function `user`."""
    check_thread_loops(function.body)
    try:
        verify(function)
    except IllFormed as fault:
        line = function.lines.get(fault.statement) if fault.statement else None
        raise DefinitionError(diagnosis(f"in {user}, {fault.what}", line=line)) from None


def made_independent(
    function: Function, facts: Facts | None = None, outer: Set[Var] = frozenset()
) -> Function:
    """`function` with scratch of their own for iterations that run at once, and no race left.

    If it is a part of another, `facts` hold there, inside loops over the `outer` variables.
    """
    function = sink_scratch(function)
    refuse_races(function, outer)
    return guard_distances(function, facts)


def size_checks(given: Iterable[object], sizes: Mapping[Var, Expr], facts: Facts) -> Block:
    """That no `SizeVar` among `given` is negative. `sizes` has what stands for each in the body."""
    values = {x: as_index(sizes.get(x, x)) for x in given if isinstance(x, SizeVar)}
    return tuple(
        Check(LE(ZERO, size), (f"the size '{var}' must be at least 0, but '{var}' is ", size))
        for var, size in values.items()
        if not facts.proves(poly(size))
    )
