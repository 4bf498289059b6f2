"""Importing a module for every size, 1 included.

Export takes a size of 1 for a constant, and by default assumes with no record that a symbolic size
is at least 2. Here it is told not to, so a module that asks whether a length is 1 leaves a guard.
The module is then exported again with that length at 1. Most often both graphs compute the same
there, and the guard goes. Otherwise the model has both, and chooses at the call.
"""

from __future__ import annotations

import sys
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import sympy
import torch
from torch.export import ExportedProgram
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from tenloom.errors import TenloomError
from tenloom.relax.frontend.imported import Imported
from tenloom.relax.frontend.torch.equivalence import ValueNumbering
from tenloom.relax.frontend.torch.export import CallSpec, Exporter, register_containers
from tenloom.relax.frontend.torch.guards import guards_of, user_inputs
from tenloom.relax.frontend.torch.program import Variant, import_variants, outputs_of
from tenloom.relax.frontend.torch.stand_ins import Lengths, Place, for_any_size, for_units
from tenloom.relax.frontend.torch.symbols import SYMBOLIC, evaluated_at, expression, numbers_in
from tenloom.relax.frontend.torch.tensors import dtype_of
from tenloom.relax.frontend.torch.writes.functional import functional, written_inputs

_MOST_SPECIAL_SIZES = 3  # Each doubles the number of exports.


class _Trace(NamedTuple):
    """A functional program, the user's names for its symbols, and its guards."""

    program: ExportedProgram
    call: CallSpec
    names: Mapping[Any, str]
    guards: Sequence[Any]

    @staticmethod
    def of(
        program: ExportedProgram,
        call: CallSpec,
        branches: Sequence[Any],
        places: Mapping[Place, str],
    ) -> _Trace:
        fakes = user_inputs(program)
        names = {expression(numbers_in(fakes[n])[axis]): x for (n, axis), x in places.items()}
        names = {formula: name for formula, name in names.items() if formula.is_Symbol}
        return _Trace(functional(program), call, names, guards_of(program, branches))

    def extents(self, places: Collection[Place]) -> dict[Place, Any]:
        """The formula at each of some places."""
        fakes = user_inputs(self.program)
        return {(n, axis): expression(numbers_in(fakes[n])[axis]) for n, axis in places}

    def admits(self, lengths: Lengths) -> bool:
        """Whether it holds at `lengths`, but for the guards that only exclude a 1."""
        extents = self.extents(lengths)
        values = {x: sympy.Integer(lengths[place]) for place, x in extents.items() if x.is_Symbol}
        guards = [x for x in self.guards if not _excludes_one(x)]
        is_whole = all(evaluated_at(x, values) == lengths[place] for place, x in extents.items())
        return is_whole and all(evaluated_at(x, values) is not sympy.false for x in guards)

    def admitting_one(self, special: Collection[str]) -> _Trace:
        """Without the guards that only keep some of the `special` sizes from being 1."""
        symbols = {symbol for symbol, name in self.names.items() if name in special}
        kept = [x for x in self.guards if not (x.free_symbols <= symbols and _excludes_one(x))]
        return self._replace(guards=kept)

    def tested(self) -> list[str]:
        """The sizes that a guard keeps from being 1."""
        symbols = {s for guard in self.guards if _excludes_one(guard) for s in guard.free_symbols}
        return sorted({name for symbol, name in self.names.items() if symbol in symbols})

    def has_results_like(self, general: _Trace) -> bool:
        """Whether the two can be the sides of a branch. A size may be a constant here."""
        if (self.call, written_inputs(self.program)) != (
            general.call,
            written_inputs(general.program),
        ):
            return False
        pairs = zip(outputs_of(self.program), outputs_of(general.program), strict=True)
        return all(_is_like(own, other) for (_, own), (_, other) in pairs)


def _is_like(own: Any, general: Any) -> bool:
    if isinstance(own, torch.Tensor) and isinstance(general, torch.Tensor):
        return bool((own.dtype, own.ndim) == (general.dtype, general.ndim))
    if isinstance(general, SYMBOLIC) and isinstance(own, (*SYMBOLIC, int, float)):
        return dtype_of(own) == dtype_of(general)
    return type(own) is type(general) and bool(own == general)


def import_module(
    module: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any], marks: Sequence[Any]
) -> tuple[Imported, CallSpec]:
    """Export and import a module. It also gives the structure of its arguments and results.

    `marks` has an entry for each leaf of `(args, kwargs)`: for a tensor a dict from its symbolic
    axes to their names or True, for a symbolic integer True, and otherwise None.
    """
    register_containers()
    exporter = Exporter(module, (tuple(args), dict(kwargs)), marks)
    general, places, lengths = _general(exporter)
    special, traces = _at_one(exporter, general, places, lengths)
    general = general.admitting_one(special)
    found = [
        _variant(general, x, {name: name in units for name in special})
        for units, x in traces.items()
    ]
    names = {str(symbol): name for symbol, name in general.names.items()}
    variants = [x for x in found if x]
    return import_variants(
        general.program, names, general.guards, variants, exporter.input_names
    ), general.call


def _general(exporter: Exporter) -> tuple[_Trace, dict[Place, str], Lengths]:
    """The trace for any size, the names of its sizes, and the lengths at which it was made.

    It is the first that admits the examples themselves, if any does.
    """
    traces, faults = [], []
    for lengths in for_any_size(exporter.lengths, exporter.given_names):
        try:
            program, call, branches = exporter.exported(lengths)
            places = exporter.size_names(program)
        except TenloomError as fault:
            faults.append(fault)
            continue
        traces.append((trace := _Trace.of(program, call, branches, places), places, lengths))
        if trace.admits(exporter.lengths):
            return traces[-1]
    if not traces:
        raise faults[0]
    return traces[0]


def _at_one(
    exporter: Exporter, general: _Trace, places: Mapping[Place, str], lengths: Lengths
) -> tuple[list[str], dict[frozenset[str], _Trace | str]]:
    """The sizes that the module treats apart at 1, and its trace with each set of those at 1.

    Where export fails, the reason stands for the trace. One trace may show another such size.
    """
    special, traces = list[str](), dict[frozenset[str], _Trace | str]()
    waiting = general.tested()
    while waiting and len(special) < _MOST_SPECIAL_SIZES:
        special.append(new := waiting[0])
        for units in [others | {new} for others in (frozenset[str](), *traces)]:
            ones = [x for x, name in places.items() if name in units]
            guesses = list(for_units(lengths, general.extents(lengths), ones))
            try:
                exported = exporter.exported(
                    next(filter(general.admits, guesses), guesses[0]), ones
                )
                traces[units] = trace = _Trace.of(*exported, places)
                waiting += trace.tested()
            except TenloomError as fault:
                traces[units] = ": ".join(fault.args[0].parts[:2])
        waiting = [name for name in waiting if name not in special]
    return special, traces


def _excludes_one(guard: Any) -> bool:
    """Whether a guard fails at 1, and holds for all sizes from 2 on."""
    if evaluated_at(guard, dict.fromkeys(guard.free_symbols, sympy.S.One)) is not sympy.false:
        return False
    ranges = dict.fromkeys(guard.free_symbols, ValueRanges(2, sys.maxsize))
    return bound_sympy(guard, ranges).lower is sympy.true


def _variant(general: _Trace, own: _Trace | str, lengths: Mapping[str, bool]) -> Variant | None:
    """What the module does at `lengths`, or None if `general` does that too."""
    if isinstance(own, str):
        return Variant(lengths, reason=own)
    if not own.has_results_like(general):
        return Variant(lengths, reason="the module's results then have another structure or rank")
    own = own.admitting_one(lengths)
    numbering = ValueNumbering([name for name, is_one in lengths.items() if is_one])
    first, assumed = numbering.of_program(general.program, general.names, general.guards)
    second, needed = numbering.of_program(own.program, own.names, own.guards)
    is_same = first == second and needed <= assumed and sympy.false not in assumed
    return None if is_same else Variant(lengths, own.program, own.guards)
