"""A trace's machine code, which is built for each way that its arrays lie in memory."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from tenloom.codegen.llvm.memory.accesses import MAX_SHUFFLED_STRIDE
from tenloom.frontend.jit.arrays import as_nd
from tenloom.frontend.jit.layouts import Layout, layout_of
from tenloom.frontend.jit.tracing import Trace
from tenloom.frontend.jit.views import ViewTrace, through_views
from tenloom.ir.expr import Var
from tenloom.runtime.module import Module

_MOST_EXACT_LAYOUTS = 2  # For each trace. Later builds leave long steps to run time.


class Launch(NamedTuple):
    """A kernel as a function of the caller's arrays, which have the layouts `inputs` and `results`.

    The `module` takes the bases of the inputs, then the `scalars`, and the bases of the results.
    """

    module: Module
    inputs: Sequence[Layout | None]
    scalars: Sequence[int]
    results: Sequence[Layout | None]

    @property
    def run(self) -> Callable[..., None]:
        return self._run_on_bases if any(self.inputs) else self.module.__call__

    def arguments(self, args: Sequence[Any]) -> list[Any]:
        """What the module takes, given the inputs and then the results."""
        pairs = zip(args, (*self.inputs, *self.results), strict=True)
        bases = [layout.base_of(x) if layout else x for x, layout in pairs]
        return [*bases[: len(self.inputs)], *self.scalars, *bases[len(self.inputs) :]]

    def _run_on_bases(self, *args: Any) -> None:
        self.module(*self.arguments(args))


@dataclass(eq=False)
class Kernel:
    """A trace, built for one kind of device, with those of its `gradients` that were asked for."""

    name: str
    trace: Trace
    build: Callable[[str, Trace], Module]
    reads_views: bool
    gradients: dict[Hashable, Kernel] = field(default_factory=dict)
    _views: dict[Hashable, tuple[Module, ViewTrace]] = field(default_factory=dict)

    @cached_property
    def module(self) -> Module:
        """For contiguous arrays."""
        return self.build(self.name, self.trace)

    def launch(self, inputs: Sequence[Any], reorders: bool = False) -> Launch:
        """For arrays that lie as `inputs` do. Unless it `reorders`, the results are contiguous."""
        layouts = [*map(layout_of, inputs)] if self.reads_views else []
        if not any(layouts) or (sizes := self._sizes(inputs)) is None:
            return Launch(self.module, [None] * len(inputs), (), [None] * len(self.trace.outputs))
        known = tuple(layouts)
        has_room = len(self._views) < _MOST_EXACT_LAYOUTS
        if sizes or not (has_room or (known, reorders) in self._views):
            known = tuple(x and _generalized(x) for x in layouts)
        if (known, reorders) not in self._views:
            viewing = through_views(self.trace, known, reorders)
            self._views[known, reorders] = self.build(self.name, viewing.trace), viewing
        module, viewing = self._views[known, reorders]
        given, built = ([y for x in xs if x for y in x.steps] for xs in (layouts, known))
        steps = [step for step, constant in zip(given, built, strict=True) if constant is None]
        return Launch(
            module, layouts, [*map(sizes.__getitem__, viewing.sizes), *steps], viewing.results
        )

    def _sizes(self, inputs: Sequence[Any]) -> dict[Var, int] | None:
        """None if the arrays do not fit the trace. The usual kernel then says how."""
        sizes: dict[Var, int] = {}
        for param, given in zip(self.trace.inputs, inputs, strict=True):
            extents: Sequence[Any] = [param] * param.dtype.is_integer
            lengths: Sequence[int] = [given]
            if not isinstance(param, Var):
                extents, lengths = param.shape, as_nd(given, param.name).shape
            for extent, length in zip(extents, lengths, strict=False):
                if isinstance(extent, Var) and sizes.setdefault(extent, length) != length:
                    return None
        return sizes


def _generalized(layout: Layout) -> Layout:
    """With None for each step that a vector could not take, so that one build serves them all."""
    innermost = len(layout.order) - 1
    steps = (
        step if n == innermost and step <= MAX_SHUFFLED_STRIDE else None
        for n, step in enumerate(layout.steps)
    )
    return layout._replace(steps=tuple(steps))
