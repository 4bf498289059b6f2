"""Building a module of graphs from Python."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import expr as tir
from tenloom.ir.callees import GlobalVar
from tenloom.ir.function import IRModule
from tenloom.relax.bindings import BindingBlock, DataflowBlock, SeqExpr, VarBinding
from tenloom.relax.closures import Axes, OpenGraph, closed, generalized, unsteady_axes
from tenloom.relax.expr import (
    Constant,
    DataflowVar,
    Expr,
    ShapeExpr,
    Tuple,
    Var,
    as_value,
    in_layers,
)
from tenloom.relax.function import Function, out_of_scope, sizes_in, variables
from tenloom.relax.kernels.members import Functions, te_call
from tenloom.relax.op.calls import checked, match_cast
from tenloom.relax.op.control import as_predicate, cond, while_loop
from tenloom.relax.rewriting import normalized

_builders: ContextVar[BlockBuilder | None] = ContextVar("block builder", default=None)


@dataclass
class _Draft:
    """A function that is being built. `bindings` are those of its open block."""

    params: Sequence[Var] | None
    blocks: list[BindingBlock] = field(default_factory=list)
    bindings: list[VarBinding] = field(default_factory=list)
    values: dict[Var, Expr] = field(default_factory=dict)
    named: dict[Expr, Expr] = field(default_factory=dict)
    hidden: set[Var] = field(default_factory=set)
    counts: Counter[str] = field(default_factory=Counter)
    in_dataflow: bool = False
    result: Expr | None = None

    def close_block(self) -> None:
        if self.in_dataflow:
            self.hidden.update(x.var for x in self.bindings if isinstance(x.var, DataflowVar))
            self.named = {k: v for k, v in self.named.items() if v not in self.hidden}
        self.blocks.append((DataflowBlock if self.in_dataflow else BindingBlock)(self.bindings))
        self.bindings = []


class BlockBuilder:
    """Collects functions, a binding at a time. It starts from a copy of `mod`."""

    def __init__(self, mod: Mapping[str, Any] | None = None) -> None:
        self._functions = Functions(mod or {})
        self._drafts: list[_Draft] = []
        self._parts: list[str] = []  # The names of the branches and the loops' bodies, in order.

    @staticmethod
    def current() -> BlockBuilder | None:
        """The builder whose `function` block this thread is in."""
        return _builders.get()

    @contextmanager
    def function(
        self,
        name: str,
        params: Var | Sequence[Var] | None = None,
        attrs: Mapping[str, Any] | None = None,
        pure: bool = True,
        private: bool = False,
    ) -> Iterator[None]:
        """A block that emits the function's bindings, and ends with `emit_func_output`."""
        if name in self._functions:
            raise DefinitionError(diagnosis(f"the module has a function named '{name}' already"))
        self._functions.reserved.add(name)
        symbol = {} if private else {"global_symbol": name}
        with self.drafting(params, {**symbol, **(attrs or {})}) as made:
            yield
        self._functions[name] = made[0]

    @contextmanager
    def drafting(self, params: Any, attrs: Mapping[str, Any]) -> Iterator[list[Function]]:
        """`function`, but the result goes into the list that this gives, not into the module."""
        made: list[Function] = []
        draft = _Draft(_listed(params))
        self._drafts.append(draft)
        token = _builders.set(self)
        try:
            yield made
        finally:
            _builders.reset(token)
            self._drafts.pop()
        if draft.result is None or draft.params is None:
            advice = "End it with emit_func_output, and give its parameters there or to function."
            raise DefinitionError(diagnosis("the function has no result or no parameters", advice))
        draft.close_block()
        made.append(Function(draft.params, SeqExpr(draft.blocks, draft.result), attrs=attrs))

    @contextmanager
    def dataflow(self) -> Iterator[None]:
        """A block whose variables stay inside it, except those from `emit_output`."""
        draft = self._draft
        if draft.in_dataflow:
            raise DefinitionError(diagnosis("a dataflow block cannot be inside another"))
        draft.close_block()
        draft.in_dataflow = True
        try:
            yield
        finally:
            draft.close_block()
            draft.in_dataflow = False

    def layer(self, name: str) -> AbstractContextManager[None]:
        """A block whose calls belong to the layer of this `name`, in messages and profiles."""
        return in_layers([name] if name else [])

    def emit(self, expr: Any, name_hint: str = "") -> Var:
        """Bind a variable to `expr`."""
        return self._bind(self.normalize(expr), name_hint, self._draft.in_dataflow)

    def emit_output(self, output: Any, name_hint: str = "") -> Var:
        """Bind a variable that lasts beyond its dataflow block."""
        return self._bind(self.normalize(output), name_hint, False)

    def emit_func_output(self, output: Any, params: Var | Sequence[Var] | None = None) -> None:
        """Give the function its result, and its parameters if it was begun without them."""
        draft = self._draft
        if draft.in_dataflow or draft.result is not None:
            advice = "Call it once, after the dataflow block."
            raise DefinitionError(diagnosis("emit_func_output must end the function", advice))
        draft.params = draft.params if params is None else _listed(params)
        (draft.result,) = self.normalize(Tuple([output])).operands

    def call_te(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Expr:
        """A call of the kernel that `func` defines, which joins the module.

        `func` receives a `te` tensor for each value of the graph among its arguments, also inside
        lists and dicts, and returns a tensor or several. The keywords `primfunc_name_hint` and
        `primfunc_attrs` are for the kernel.
        """
        if not callable(func):
            what = f"a kernel is defined by a Python function, such as topi.add, but got {func!r}"
            raise DefinitionError(diagnosis(what))
        attrs = kwargs.pop("primfunc_attrs", None)
        name = kwargs.pop("primfunc_name_hint", getattr(func, "__name__", "kernel"))
        return te_call(self._functions, name.strip("_<>") or "kernel", func, args, kwargs, attrs)

    def emit_te(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Var:
        """`emit` of `call_te`."""
        name = kwargs.pop("name_hint", "")
        return self.emit(self.call_te(func, *args, **kwargs), name)

    def match_cast(self, value: Any, struct_info: Any, name_hint: str = "") -> Var:
        """Bind `value` with a shape that each call checks, and that may name new sizes."""
        return self.emit(match_cast(value, struct_info), name_hint)

    def cond(self, predicate: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Expr:
        """Emit a branch. Each side emits through this builder, and returns a value or several.

        They may use any value or size from outside. If the predicate is a constant, only the side
        that it chooses is called.
        """
        predicate = as_predicate(predicate)
        if isinstance(predicate, Constant):
            return self.emit((if_true if predicate.data.memory.item() else if_false)())
        graphs, captured = closed([self.trace(side, []) for side in (if_true, if_false)])
        first, second = map(self._part, graphs, ["if_true", "if_false"])
        return self.emit(cond(predicate, first, second, captured))

    def while_loop(self, body: Callable[..., Any], predicate: Any, carried: Sequence[Any]) -> Expr:
        """Emit a loop. `body(*carried)` emits a trip, and returns `(predicate, *carried, *slices)`.

        It may use any value or size from outside. It is called again, with symbolic sizes, if the
        shape of a carried value changes. The result is that of `R.while_loop`.
        """
        first, predicate = map(self.normalize, (Tuple(carried), Tuple([as_predicate(predicate)])))
        infos = list(first.struct_info.fields)
        changing: set[tir.Expr] = set()
        while True:
            known = len(self._parts)
            trip = self.trace(body, [Var("carried", info) for info in infos])
            wider = generalized(infos, trip.result, changing)
            unsteady = unsteady_axes(trip, changing)
            if wider == infos and not unsteady:
                break
            for name in self._parts[known:]:  # Only the trip that is dropped calls these.
                self._functions.pop(name, None)
            if wider == infos:
                body = self._with_steady_slices(body, predicate[0], list(first), unsteady)
            infos = wider
        [graph], captured = closed([trip])
        return self.emit(while_loop(self._part(graph, "loop_body"), predicate[0], first, captured))

    def _part(self, graph: Function, hint: str) -> GlobalVar:
        name = self._functions.add_unique(graph, hint)
        self._parts.append(name.name)
        return name

    def _with_steady_slices(
        self, body: Callable[..., Any], predicate: Expr, first: list[Expr], axes: Axes
    ) -> Callable[..., Any]:
        """`body`, with a check that some `axes` of its results stay as on the first trip.

        That trip also runs before the loop, as far as it must to tell their sizes.
        """

        def measured() -> Expr:
            results = self.normalize([body(*first)])[0]
            return ShapeExpr([results[n].struct_info.shape[axis] for n, axis in axes])

        sizes = self.cond(predicate, measured, lambda: ShapeExpr([0] * len(axes)))
        known = dict(zip(axes, sizes.struct_info.shape, strict=True))

        def steady(*carried: Expr) -> Iterator[Expr]:
            for n, value in enumerate(self.normalize([body(*carried)])[0]):
                shape = (known.get((n, k), x) for k, x in enumerate(value.struct_info.shape))
                yield checked(value, value.struct_info.shaped(shape))

        return lambda *carried: list(steady(*carried))

    def trace(self, body: Callable[..., Any], params: list[Var]) -> OpenGraph:
        """What `body(*params)` emits, as a graph apart that may use the variables around it."""
        outer = self._draft
        around = [x for draft in self._drafts for x in (*(draft.params or ()), *draft.values)]
        draft = _Draft(params, named=dict(outer.named), hidden=set(outer.hidden))
        self._drafts.append(draft)
        try:
            (result,) = self.normalize(Tuple([body(*params)])).operands
        finally:
            self._drafts.pop()
        return OpenGraph(params, draft.values, result, set(sizes_in(around)))

    def normalize(self, expr: Any) -> Expr:
        """`expr`, with a variable bound to each call inside it."""
        if not self._drafts:
            return as_value(expr)
        draft = self._draft
        return normalized(expr, lambda x: self._bind(x, "", draft.in_dataflow), draft.named)

    def lookup_binding(self, var: Var) -> Expr | None:
        """The value that `var` is bound to in this function, if any."""
        return self._draft.values.get(var)

    def add_func(self, func: Any, func_name: str) -> GlobalVar:
        """Add a function, under a name like `func_name`, unless an equal one has such a name."""
        return self._functions.add(func, func_name)

    def update_func(self, gv: GlobalVar | str, updated_func: Any) -> None:
        """Replace a function of the module."""
        self._functions[gv if isinstance(gv, str) else gv.name] = updated_func

    def get(self) -> IRModule:
        """The functions that are complete."""
        return IRModule(self._functions)

    finalize = get

    @property
    def _draft(self) -> _Draft:
        if not self._drafts:
            advice = "Emit inside 'with builder.function(name, params):'."
            raise DefinitionError(diagnosis("no function is being built", advice))
        return self._drafts[-1]

    def _bind(self, value: Expr, name: str, is_local: bool) -> Var:
        draft = self._draft
        for var in draft.hidden.intersection(variables(value)):
            raise out_of_scope(var, was_bound=True)
        if not name:
            stem = "lv" if is_local else "gv"
            name = f"{stem}{draft.counts[stem] or ''}"
            draft.counts[stem] += 1
        var = (DataflowVar if is_local else Var)(name, value.struct_info)
        draft.bindings.append(VarBinding(var, value))
        draft.values[var] = value
        return var


def _listed(params: Var | Sequence[Var] | None) -> Sequence[Var] | None:
    return [params] if isinstance(params, Var) else params
