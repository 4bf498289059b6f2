"""Exporting a module, with the sizes that the user marked left symbolic."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch.export import Dim, ExportedProgram
from torch.fx.experimental import _config as tracing
from torch.utils import _pytree as pytree

from tenloom.errors import ArgumentError, DefinitionError, diagnosis
from tenloom.relax.frontend.torch.branches import recording_branches
from tenloom.relax.frontend.torch.guards import user_inputs
from tenloom.relax.frontend.torch.nodes import ROOT, first_line
from tenloom.relax.frontend.torch.recurrences import recurrences_kept_whole
from tenloom.relax.frontend.torch.stand_ins import Lengths, Place
from tenloom.relax.frontend.torch.symbols import expression, numbers_in
from tenloom.relax.frontend.torch.writes.assignments import AssignmentsThroughViews
from tenloom.relax.frontend.torch.writes.attributes import (
    LOOSE,
    Attributes,
    hidden_state,
    name_and_prune,
)
from tenloom.topi.shapes import refuse

_PLAIN = torch.Tensor, torch.nn.Parameter


class CallSpec(NamedTuple):
    """The structure of a module's `(args, kwargs)`, and that of its result."""

    in_spec: Any
    out_spec: Any


class Exporter:
    """A module, and the calls that it is exported for. `marks` are as for `import_module`."""

    def __init__(self, module: torch.nn.Module, examples: Any, marks: Sequence[Any]) -> None:
        self._module, self._marks = module, marks
        self._leaves, self._spec = pytree.tree_flatten(examples)
        self.input_names = _input_names(module, *examples)
        self._named: dict[str, list[Place]] = {}
        self.lengths: Lengths = {}  # Of the examples, at each place that is marked.
        self.given_names: dict[Place, str | Place] = {}  # A place with no name stands for itself.
        for position, (value, axes) in enumerate(zip(self._leaves, marks, strict=True)):
            if axes is True and type(value) is int:
                self.lengths[position, 0], self.given_names[position, 0] = value, (position, 0)
            for axis, name in axes.items() if isinstance(axes, Mapping) else ():
                self.lengths[place := (position, axis)] = value.shape[axis]
                self.given_names[place] = name if isinstance(name, str) else place
                if isinstance(name, str):
                    self._named.setdefault(name, []).append(place)
        for name, places in self._named.items():
            if len(lengths := {self.lengths[place] for place in places}) > 1:
                what = f"the axes named '{name}' have the lengths {sorted(lengths)} in the examples"
                raise ArgumentError(diagnosis(what, "Axes with one name must have one length."))

    def exported(
        self, lengths: Lengths, units: Collection[Place] = ()
    ) -> tuple[ExportedProgram, CallSpec, list[Any]]:
        """The program, from leaves to leaves, traced at `lengths`. The `units` are constants.

        The conditions that the module branched on come last.
        """
        out_specs, others = [], list[str]()

        def call(leaves: Sequence[Any]) -> tuple[Any, ...]:
            with Attributes(self._module) as attributes:
                results, spec = pytree.tree_flatten(self._forward(leaves))
                out_specs.append(spec)
                others.extend(attributes.other_changes())
                return attributes.assign_in_place(results)

        with recording_branches() as branches:
            program = self._export(call, lengths, units)
        name_and_prune(program, self._module)
        if others:
            self._refuse_hidden_state(lengths, units)
        return program, CallSpec(self._spec, out_specs[-1]), branches

    def _refuse_hidden_state(self, lengths: Lengths, units: Collection[Place]) -> None:
        fault: list[str] = []

        def calls(leaves: Sequence[Any]) -> None:
            fresh = partial(pytree.tree_map_only, torch.Tensor, torch.clone, leaves)
            fault.extend(hidden_state(self._module, lambda: self._forward(fresh())))

        with suppress(DefinitionError):  # The graph of several calls is of no use.
            self._export(calls, lengths, units)
        if fault:
            refuse(*fault)

    def _forward(self, leaves: Sequence[Any]) -> Any:
        for (first, along), *others in self._named.values():
            for position, axis in others:
                torch._check(leaves[position].shape[axis] == leaves[first].shape[along])
        for number in (x for x in leaves if isinstance(x, torch.SymInt)):
            torch._check(number >= 0)  # A model takes no other.
        args, kwargs = self._spec.unflatten(leaves)
        with AssignmentsThroughViews():
            return self._module(*args, **kwargs)

    def _export(
        self, call: Callable[[Any], Any], lengths: Lengths, units: Collection[Place]
    ) -> ExportedProgram:
        stand_ins = [self._stand_in(n, lengths, units) for n in range(len(self._leaves))]
        leaves, dims = ([x[n] for x in stand_ins] for n in range(2))
        try:
            with tracing.patch(backed_size_oblivious=True), recurrences_kept_whole():
                flat = _Flat(self._module, call)
                return torch.export.export(
                    flat, (leaves,), dynamic_shapes=(dims,) if dims else None
                )
        except Exception as fault:  # The module's own code runs here, and may raise anything.
            what = f"torch.export cannot export '{type(self._module).__name__}'"
            advice = "The module must run on the example inputs, and branch on data by torch.cond."
            raise DefinitionError(diagnosis(what, first_line(fault), advice)) from fault

    def _stand_in(
        self, position: int, lengths: Lengths, units: Collection[Place]
    ) -> tuple[Any, Any]:
        """What export sees of an example, and how it may vary. No two inputs are one tensor."""
        value, marks = self._leaves[position], self._marks[position]
        if marks is True and type(value) is int:
            return (1, None) if (position, 0) in units else (lengths[position, 0], Dim.AUTO)
        if not isinstance(value, torch.Tensor):
            return value, None
        shape, dims = list(value.shape), {}
        for axis in marks or ():
            shape[axis] = lengths[position, axis]
            if (position, axis) not in units:
                dims[axis] = Dim.AUTO
        return torch.empty(shape, dtype=value.dtype, device=value.device), dims

    def size_names(self, program: ExportedProgram) -> dict[Place, str]:
        """The name of each symbolic extent: the user's for its symbol, or one from where it is."""
        formulas: dict[Place, Any] = {}
        names: dict[Any, str] = {}
        for n, (fake, marks) in enumerate(zip(user_inputs(program), self._marks, strict=True)):
            for axis, number in enumerate(numbers_in(fake) if marks else ()):
                formulas[n, axis] = formula = expression(number)
                names.setdefault(formula, self.input_names[n] + f"_{axis}" * (marks is not True))
        for name, ((n, axis), *_) in reversed(self._named.items()):
            names[formula := formulas[n, axis]] = name
            if not formula.free_symbols:
                refuse(
                    f"symbolic marks axis {axis} of '{self.input_names[n]}' as '{name}', "
                    f"but the module works only where that is {formula}",
                    "Leave that axis out of symbolic.",
                )
        return {place: names[formula] for place, formula in formulas.items() if formula.is_Symbol}


class _Flat(torch.nn.Module):  # type: ignore[misc]
    """It hides the user's containers from export, which trips on those that copy or change.

    Export puts fakes in place of parameters and buffers only, and would run `x.add_(1)` on any
    other that the module holds. So those are buffers here, and the module is given their fakes.
    """

    def __init__(self, module: torch.nn.Module, call: Callable[[Any], Any]) -> None:
        super().__init__()
        self.add_module(ROOT, module)
        named = [*self.named_parameters(), *self.named_buffers()]
        self._call, self._names = call, {id(x): name for name, x in named}
        for x in Attributes(module).values.values():
            if type(x) in _PLAIN and x.layout == torch.strided and id(x) not in self._names:
                self._names[id(x)] = name = f"{LOOSE}{len(self._names)}"
                self.register_buffer(name, x.detach(), persistent=False)

    def forward(self, leaves: Sequence[Any]) -> Any:
        with Attributes(getattr(self, ROOT)) as attributes:
            attributes.substitute({key: attrgetter(x)(self) for key, x in self._names.items()})
            return self._call(leaves)


def _input_names(module: torch.nn.Module, args: Sequence[Any], kwargs: Any) -> list[str]:
    """A name for each leaf of the arguments, such as `ids`, or `pair_0` for one inside another."""
    bound = inspect.signature(module.forward).bind_partial(*args).arguments
    paths = [path for path, _ in pytree.tree_leaves_with_path([dict(bound), kwargs])]
    return ["_".join(re.findall(r"\w+", pytree.keystr(path[1:]))) for path in paths]


def register_containers() -> None:
    """Let PyTorch take apart the caches of `transformers`, if that is in use."""
    caches = sys.modules.get("transformers.cache_utils")
    if caches is None or caches.EncoderDecoderCache in pytree.SUPPORTED_NODES:
        return
    from transformers.integrations.executorch import register_dynamic_cache_export_support

    register_dynamic_cache_export_support()
    keys = ["self_attention_cache", "cross_attention_cache"]

    def with_keys(cache: Any) -> Any:
        return [(pytree.GetAttrKey(key), getattr(cache, key)) for key in keys], keys

    pytree.register_pytree_node(
        caches.EncoderDecoderCache,
        lambda cache: ([getattr(cache, key) for key in keys], keys),
        lambda parts, _: caches.EncoderDecoderCache(*parts),
        serialized_type_name="transformers.cache_utils.EncoderDecoderCache",
        flatten_with_keys_fn=with_keys,
    )
