"""In-place updates: a kernel that updates state, whose old value is then dead, copies nothing.

    new = R.call_tir(cls.index_put, (cache, at, rows))
        ->  checked = R.call_tir(cls.index_put_check, (cache, at, rows))
            new = R.update_state(cls.index_put_in_place, (at, rows), (cache, checked))

The check reads every position first, so an update that is out of range writes nothing. Any other
new value of the state is made in scratch, and is committed when the graph ends.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from tenloom.ir import ops
from tenloom.ir.dtype import FLOAT32
from tenloom.ir.expr import Var as Size
from tenloom.ir.function import IRModule
from tenloom.ir.index import as_index
from tenloom.ir.visit import substitute
from tenloom.lowering.defined_function import DefinedFunction
from tenloom.relax.expr import Call, Expr, Tuple, TupleGetItem, Var
from tenloom.relax.function import Function, variables
from tenloom.relax.kernels.members import Functions
from tenloom.relax.op.calls import UPDATE_STATE, call_tir, is_kernel_call, kernel_name
from tenloom.relax.op.control import COND
from tenloom.relax.rewriting import GraphBody, rewritten
from tenloom.relax.state import IN_PLACE, STATE
from tenloom.relax.struct_info import TensorStructInfo
from tenloom.relax.transform.base import with_graphs
from tenloom.relax.transform.memory import VIEWS
from tenloom.tensor.axis import reduce_axis
from tenloom.tensor.compute import compute
from tenloom.tensor.definition import Definition
from tenloom.tensor.reduction import sum_
from tenloom.tensor.tensor import Tensor
from tenloom.tensor.update import UpdateOp


def update_in_place(mod: IRModule) -> IRModule:
    """Rewrite each graph that has state, and the sides of its branches."""

    def change(function: Function, functions: Functions) -> Function:
        state = function.attrs.get(STATE)
        return _Updater(function, state, functions).function if state else function

    return with_graphs(mod, change)


class _Updater:
    """It rewrites a `function` that may write the parameters at some positions.

    A version is one value that some memory holds, whatever views there are of it.
    """

    def __init__(self, function: Function, writable: Sequence[int], functions: Functions) -> None:
        self._functions = functions
        self._versions: dict[Expr, Hashable] = {}
        self._last_uses: dict[Hashable, Var | None] = {}  # None for the graph's result.
        for binding in function.bindings:
            self._follow(binding.var, binding.value)
        self._last_uses |= dict.fromkeys(self._used_by(function.body.body))
        # For each version that lies in a parameter, the position of that.
        self._homes: dict[Hashable, int] = {function.params[n]: n for n in writable}
        calls = (x for x in function.bindings if isinstance(x.value, Call))

        def change(call: Call, body: GraphBody) -> Expr:
            old = next(calls)
            if is_kernel_call(call):
                return self._kernel_call(old.var, old.value, call, body)
            return self._branch(old.var, old.value, call) if call.op is COND else call

        self.function = rewritten(function, change)
        result = function.body.body
        fields = result.fields if isinstance(result, Tuple) else ()
        self.result_homes = [self._homes.get(self._version(x)) for x in fields]

    def _version(self, value: Expr) -> Hashable:
        return self._versions.get(value, value)

    def _follow(self, var: Var, value: Expr) -> None:
        if isinstance(value, TupleGetItem):
            self._versions[var] = self._version(value.tuple_value), value.index
        elif isinstance(value, Call) and value.op in VIEWS:
            self._versions[var] = self._version(value.args[0])
        else:
            self._last_uses |= dict.fromkeys(self._used_by(value), var)

    def _used_by(self, value: Expr) -> list[Hashable]:
        """A use of a whole tuple is one of each field."""
        used: list[Hashable] = []
        for var in variables(value):
            fields = getattr(var.struct_info, "fields", ())
            used += self._version(var), *((self._version(var), n) for n in range(len(fields)))
        return used

    def _expiring(self, var: Var, call: Any, operands: Sequence[Expr]) -> dict[int, int]:
        """The home of each operand that is state, and that nothing but this use needs any more."""
        uses = Counter(self._used_by(call))
        return {
            n: self._homes[version]
            for n, version in enumerate(map(self._version, operands))
            if version in self._homes and uses[version] == 1 and self._last_uses[version] is var
        }

    def _kernel_call(self, var: Var, old: Any, call: Call, body: GraphBody) -> Expr:
        kernel, args = self._functions[kernel_name(call)], list(call.args[1])
        expiring = self._expiring(var, old, old.args[1].fields)
        if not (expiring and isinstance(kernel, DefinedFunction)):
            return call
        definition, (output, *others) = kernel.definition, kernel.definition.outputs
        source = None if others else definition.updated_inputs.get(output)
        at = next((n for n in expiring if definition.inputs[n] is source), None)
        if source is None or at is None:
            return call
        self._homes[var] = expiring[at]

        def added(new: Definition, suffix: str) -> Any:
            twin = DefinedFunction(new, name=kernel.name, attrs=kernel.attrs, is_private=True)
            return self._functions.add(twin, kernel.name + suffix)

        check = added(_reading_positions(definition, source), "_check")
        checked = body.bind(call_tir(check, args, TensorStructInfo((), FLOAT32), *call.args[2:]))
        state, writer = args.pop(at), added(definition.in_place(output), "_in_place")
        operands = [writer, Tuple(args), *call.args[2:], Tuple([state, checked])]
        return Call(UPDATE_STATE, operands, {}, call.sinfo_args)

    def _branch(self, var: Var, old: Any, call: Call) -> Expr:
        """A result stays in a parameter if both sides leave it there."""
        if not (expiring := self._expiring(var, old, old.args[3].fields)):
            return call
        sides = [
            _Updater(self._functions[x.name], [*expiring], self._functions) for x in call.graphs
        ]
        pairs = enumerate(zip(*(x.result_homes for x in sides), strict=False))
        kept: Mapping[int, int] = {a: n for n, (a, b) in pairs if a is not None and a == b}
        self._homes |= {(var, n): expiring[operand] for operand, n in kept.items()}
        names = [
            self._functions.add_unique(side.function, graph.name)
            for side, graph in zip(sides, call.graphs, strict=True)
        ]
        return Call(COND, [call.args[0], *names, call.args[3]], {IN_PLACE: tuple(kept.values())})


def _reading_positions(definition: Definition, source: Tensor) -> Definition:
    """A kernel of the same inputs, which fails if the update of `source` would."""
    (output,) = definition.outputs
    op = output.op
    assert isinstance(op, UpdateOp)
    plain = {as_index(axis.var) for axis in op.axis}
    doubtful = set().union(*(x.free_vars for x in op.formula.position if x not in plain))
    needed = doubtful.union(op.formula.where.free_vars)
    axes: dict[Size, Any] = {}
    for axis, span in zip(op.root_axes, op.root_ranges, strict=True):
        start, extent = (substitute(x, {a: b.var for a, b in axes.items()}) for x in span)
        extent = extent if axis.var in needed else ops.minimum(extent, 1)
        axes[axis.var] = reduce_axis((start, start + extent), axis.name)
    formula = op.formula.map(lambda x: substitute(x, {a: b.var for a, b in axes.items()}))
    term = source(*formula.position).astype(FLOAT32)
    total = compute((), lambda: sum_(term, [*axes.values()], formula.where), op.name)
    return Definition([total if x is output else x for x in definition.args], [total])
