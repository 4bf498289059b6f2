"""Exporting a module for every size, 1 included.

Export takes a size of 1 for a constant, and by default assumes with no record that a symbolic size
is at least 2. Here it is told to assume nothing, so a module that asks whether a length is 1 leaves
a guard. The module is then exported again with that length at 1. Most often both graphs compute
the same there, and the guard goes. Otherwise the model has both, and chooses at the call.
"""

from __future__ import annotations

import sys
from collections.abc import Collection, Mapping, Sequence
from itertools import product
from typing import Any

import sympy
import torch
from torch.export import Dim, ExportedProgram
from torch.fx.experimental import _config as tracing
from torch.utils import _pytree as pytree
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from tenloom.errors import ArgumentError, DefinitionError, TenloomError, diagnosis
from tenloom.relax.frontend.imported import Imported
from tenloom.relax.frontend.torch.equivalence import ValueNumbering
from tenloom.relax.frontend.torch.functional import functional, written_inputs
from tenloom.relax.frontend.torch.guards import guards_of, user_inputs
from tenloom.relax.frontend.torch.nodes import first_line
from tenloom.relax.frontend.torch.program import Variant, import_variants
from tenloom.relax.frontend.torch.symbols import expression, numbers_in
from tenloom.topi.shapes import refuse

_MOST_SPECIAL_SIZES = 3  # Each doubles the number of exports.

Place = tuple[int, int]  # An input among the leaves, and one of its axes. An integer has axis 0.


def import_module(
    module: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any], marks: Sequence[Any]
) -> tuple[Imported, Any]:
    """Export and import a module. It also gives the `call_spec` of its arguments and results.

    `marks` has an entry for each leaf of `(args, kwargs)`: for a tensor a dict from its symbolic
    axes to their names or True, for a symbolic integer True, and otherwise None.
    """
    register_containers()
    exporter = _Exporter(module, (tuple(args), dict(kwargs)), marks)
    program = exporter.exported(())
    places = _named_places(program, marks)
    names = {str(x): name for x, name in _symbol_names(program, places).items()}
    guards = guards_of(program)
    special = sorted({names[str(s)] for x in guards if _excludes_one(x) for s in x.free_symbols})
    special = special[:_MOST_SPECIAL_SIZES]
    guards = _admitting_one(guards, _symbol_names(program, places), special)
    general = functional(program)
    choices = list(product([False, True], repeat=len(special)))[1:]
    lengths = [dict(zip(special, choice, strict=True)) for choice in choices]
    variants = [_variant(exporter, program, general, guards, places, x) for x in lengths]
    return import_variants(general, names, guards, [x for x in variants if x]), program.call_spec


def register_containers() -> None:
    """Let export take apart the caches of `transformers`, if that is in use."""
    caches = sys.modules.get("transformers.cache_utils")
    if caches is None or caches.EncoderDecoderCache in pytree.SUPPORTED_NODES:
        return
    from transformers.integrations.executorch import register_dynamic_cache_export_support

    register_dynamic_cache_export_support()
    keys = ["self_attention_cache", "cross_attention_cache"]
    pytree.register_pytree_node(
        caches.EncoderDecoderCache,
        lambda cache: ([getattr(cache, key) for key in keys], keys),
        lambda parts, _: caches.EncoderDecoderCache(*parts),
        serialized_type_name="transformers.cache_utils.EncoderDecoderCache",
        flatten_with_keys_fn=lambda x: (
            [(pytree.GetAttrKey(k), getattr(x, k)) for k in keys],
            keys,
        ),
    )


class _Exporter:
    """A module, and the calls that it is exported for."""

    def __init__(self, module: torch.nn.Module, examples: Any, marks: Sequence[Any]) -> None:
        self._module, self._marks = module, marks
        self._leaves, self._spec = pytree.tree_flatten(examples)
        self._named: dict[str, list[Place]] = {}
        for position, axes in enumerate(marks):
            for axis, name in axes.items() if isinstance(axes, Mapping) else ():
                if isinstance(name, str):
                    self._named.setdefault(name, []).append((position, axis))
        for name, places in self._named.items():
            if len(lengths := {self._leaves[n].shape[axis] for n, axis in places}) > 1:
                what = f"the axes named '{name}' have the lengths {sorted(lengths)} in the examples"
                raise ArgumentError(diagnosis(what, "Axes with one name must have one length."))

    def exported(self, units: Collection[Place]) -> ExportedProgram:
        """The program for calls in which `units` are the constant 1."""
        stand_ins = [self._stand_in(n, units) for n in range(len(self._leaves))]
        args, kwargs = call = self._spec.unflatten([leaf for leaf, _ in stand_ins])
        shapes = torch.export.ShapesCollection()
        # A container may have copied its tensors.
        for leaf, (_, dim) in zip(pytree.tree_leaves(call), stand_ins, strict=True):
            if dim:
                shapes[leaf] = dim
        tie = self._module.register_forward_pre_hook(self._tie, prepend=True, with_kwargs=True)
        try:
            with tie, tracing.patch(backed_size_oblivious=True):
                return torch.export.export(self._module, args, kwargs, dynamic_shapes=shapes)
        except Exception as fault:  # The module's own code runs here, and may raise anything.
            what = f"torch.export cannot export '{type(self._module).__name__}'"
            advice = "The module must run on the example inputs, and branch on data by torch.cond."
            raise DefinitionError(diagnosis(what, first_line(fault), advice)) from fault

    def _tie(self, module: torch.nn.Module, *call: Any) -> None:
        """Tell the tracer, before the module runs, that axes with one name have one length."""
        leaves = pytree.tree_leaves(call)
        for (first, along), *others in self._named.values():
            for position, axis in others:
                torch._check(leaves[position].shape[axis] == leaves[first].shape[along])

    def _stand_in(self, position: int, units: Collection[Place]) -> tuple[Any, Any]:
        """What export sees of an example, and how it may vary. No two inputs are one tensor."""
        value, marks = self._leaves[position], self._marks[position]
        if marks is True and type(value) is int:
            symbolic = torch.export.dynamic_shapes._IntWrapper(value), Dim.AUTO
            return (1, None) if (position, 0) in units else symbolic
        if not isinstance(value, torch.Tensor):
            return value, None
        shape, dims = list(value.shape), {}
        for axis in marks or ():
            if (position, axis) in units:
                shape[axis] = 1
            else:
                shape[axis], dims[axis] = max(shape[axis], 2), Dim.AUTO
        return torch.empty(shape, dtype=value.dtype, device=value.device), dims


def _named_places(program: ExportedProgram, marks: Sequence[Any]) -> dict[Place, str]:
    """The name of each symbolic extent: the user's for its symbol, or one from where it is."""
    specs = [x for x in program.graph_signature.input_specs if x.kind.name == "USER_INPUT"]
    formulas: dict[Place, Any] = {}
    chosen: dict[Any, str] = {}
    unnamed: dict[Any, str] = {}
    for n, (spec, fake) in enumerate(zip(specs, user_inputs(program), strict=True)):
        for axis, number in enumerate(numbers_in(fake) if marks[n] else ()):
            mark, formula = marks[n] is True or marks[n].get(axis), expression(number)
            if isinstance(mark, str) and not formula.free_symbols:
                refuse(
                    f"symbolic marks axis {axis} of '{spec.arg.name}' as '{mark}', "
                    f"but the module works only where that is {formula}",
                    "Leave that axis out of symbolic.",
                )
            if formula.is_Symbol:
                formulas[n, axis] = formula
                unnamed.setdefault(
                    formula, spec.arg.name + ("" if marks[n] is True else f"_{axis}")
                )
                if isinstance(mark, str):
                    chosen.setdefault(formula, mark)
    return {place: (unnamed | chosen)[formula] for place, formula in formulas.items()}


def _symbol_names(program: ExportedProgram, places: Mapping[Place, str]) -> dict[Any, str]:
    fakes = user_inputs(program)
    found = {expression(numbers_in(fakes[n])[axis]): name for (n, axis), name in places.items()}
    return {formula: name for formula, name in found.items() if formula.is_Symbol}


def _excludes_one(guard: Any) -> bool:
    """Whether a guard holds for all sizes from 2 on, and fails at 1."""
    at_one = guard.subs(dict.fromkeys(guard.free_symbols, 1))
    ranges = dict.fromkeys(guard.free_symbols, ValueRanges(2, sys.maxsize))
    return at_one is sympy.false and bound_sympy(guard, ranges).lower is sympy.true


def _admitting_one(
    guards: Sequence[Any], names: Mapping[Any, str], special: Collection[str]
) -> list[Any]:
    """The guards, less what they say of `special` sizes that are 1."""
    return [
        guard
        for guard in guards
        if not (_excludes_one(guard) and all(names.get(x) in special for x in guard.free_symbols))
    ]


def _variant(
    exporter: _Exporter,
    original: ExportedProgram,
    general: ExportedProgram,
    guards: Sequence[Any],
    places: Mapping[Place, str],
    lengths: Mapping[str, bool],
) -> Variant | None:
    """What the module does at `lengths`, or None if `general` does that too."""
    try:
        exported = exporter.exported([place for place, name in places.items() if lengths.get(name)])
        program = functional(exported)
    except TenloomError as fault:
        return Variant(lengths, reason=" ".join(fault.args[0].parts[:2]))
    if _signature(exported, program) != _signature(original, general):
        return Variant(lengths, reason="the module's results then have another structure or rank")
    own_guards = _admitting_one(guards_of(exported), _symbol_names(exported, places), lengths)
    numbering = ValueNumbering([name for name, is_one in lengths.items() if is_one])
    (first, assumed), (second, needed) = (
        numbering.of_program(x, _symbol_names(x, places), conditions)
        for x, conditions in ((general, guards), (program, own_guards))
    )
    is_same = first == second and needed <= assumed and sympy.false not in assumed
    return None if is_same else Variant(lengths, program, own_guards)


def _signature(exported: ExportedProgram, program: ExportedProgram) -> Any:
    """What two programs must share to be the sides of a branch."""
    fakes = torch.fx.map_arg(program.graph.output_node().args[0], lambda x: x.meta["val"])
    kinds = [(x.dtype, x.ndim) if isinstance(x, torch.Tensor) else str(x) for x in fakes]
    return exported.call_spec.out_spec, kinds, written_inputs(program)
