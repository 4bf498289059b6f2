"""A schedule as the Python calls that make it.

The history is replayed on a new schedule. Each tensor, axis and variable is given a name, by a line
of its own, just before the first call that needs it.
"""

from __future__ import annotations

import inspect
import keyword
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tenloom.ir.expr import Expr, IntImm, SizeVar, Var
from tenloom.ir.foreign import Import
from tenloom.ir.stmt import Thread
from tenloom.ir.text.printer import identifier, quoted
from tenloom.ir.visit import ordered
from tenloom.schedule.history import PRIMITIVES, Step, resolved, take_step
from tenloom.schedule.pragmas import UNROLL_LIMIT
from tenloom.schedule.python_text import python_expr
from tenloom.schedule.relations import Split
from tenloom.schedule.saving import defined_ops, remade
from tenloom.schedule.schedule import Schedule
from tenloom.schedule.stage import Stage
from tenloom.schedule.threads import ThreadAxis, ThreadVar
from tenloom.tensor.axis import IterVar
from tenloom.tensor.handwritten.imports import PRAGMAS
from tenloom.tensor.intrinsic import TensorIntrin
from tenloom.tensor.scan import ScanOp
from tenloom.tensor.tensor import Operation, Tensor

_RESERVED = ("s", "te", "tir", "tl", "_", "next", "sorted", "__debug__", *keyword.kwlist)
_WIDTH = 100
_LONGEST_FUSED_NAME = 20


def format_schedule(schedule: Schedule) -> str:
    script = _Script(schedule)
    for step in schedule.history:
        script.write(step)
    return script.text()


class _Script:
    def __init__(self, recorded: Schedule) -> None:
        self._ops = defined_ops(recorded)
        self._schedule = remade(recorded.outputs, self._ops, [])
        self._lines: list[str] = []
        self._notes: list[str] = []  # What the reader must supply.
        self._imports = {"te"}
        self._taken = set(_RESERVED)
        self._names: dict[Any, str] = {}  # An axis is under its variable.
        self._reader = {t.op: op for op in self._ops for t in op.input_tensors}
        args = (arg for step in recorded.history for arg in step.args)
        self._threads = {x.var: x for x in args if isinstance(x, ThreadAxis)}
        for tensor in (op.output(0) for op in recorded.outputs):
            if (name := self._new(tensor, tensor.name)) != tensor.name:
                self._notes.append(f"# {name} is the output {quoted(tensor.name)}.")
        outputs = [f"{self._names[op.output(0)]}.op" for op in recorded.outputs]
        self._emit("s", "te.create_schedule", outputs if len(outputs) == 1 else [_list(outputs)])

    def text(self) -> str:
        imports = ["import tenloom as tl"] * ("tl" in self._imports)
        imports.append(f"from tenloom import {', '.join(sorted(self._imports - {'tl'}))}")
        return "\n".join([*imports, "", *self._notes, *self._lines])

    def write(self, step: Step) -> None:
        stage = None if step.stage is None else self._schedule.created[step.stage]
        receiver = "s" if stage is None else self._stage(stage)
        method = (
            "pragma" if step.primitive in ("import_source", "limit_unrolling") else step.primitive
        )
        args = self._arguments(step)
        result = take_step(self._schedule, step)
        made = list(result) if isinstance(result, tuple | list) else [result]
        for op in (x.op for x in made if isinstance(x, Tensor)):
            self._reader = {t.op: op for t in op.input_tensors} | self._reader
        names = [self._new(x, self._hint(x, stage)) for x in made if x is not None]
        targets = _targets(names) if isinstance(result, tuple | list) else "".join(names)
        self._emit(targets, f"{receiver}.{method}", args)

    def _arguments(self, step: Step) -> list[str]:
        """Those with defaults go by keyword, unless they have their default value."""
        given = resolved(self._schedule, step.args)
        hosts = [self._schedule[x] for x in given if isinstance(x, Stage | Tensor)]
        hosts += [] if step.stage is None else [self._schedule.created[step.stage]]
        if step.primitive == "limit_unrolling":
            return [self._value(x, hosts) for x in (given[0], UNROLL_LIMIT, given[1])]
        if step.primitive == "transform_layout":
            parameters = ", ".join([self._new(var, var.name) for var in given[0]])
            return [f"lambda {parameters}: {self._value(given[1], hosts)}"]
        if step.primitive == "precompute":
            tensor, (first, *path), *rest = given
            part = f"{self._stage(hosts[0])}.op.formula.values[{first}]"
            part += "".join(f".operands[{n}]" for n in path)
            return [self._tensor(tensor), part, *(self._value(x, hosts) for x in rest)]
        signature = inspect.signature(PRIMITIVES[step.primitive, step.stage is not None])
        texts = []
        for name, arg in list(signature.bind(None, *given).arguments.items())[1:]:
            parameter = signature.parameters[name]
            if parameter.kind is parameter.VAR_POSITIONAL:
                texts += [self._value(item, hosts) for item in arg]
            elif step.primitive == "compute_at" and isinstance(arg, Stage):
                texts.append(self._stage(arg))
            elif parameter.default is parameter.empty:
                texts.append(self._value(arg, hosts))
            elif type(arg) is not type(parameter.default) or arg != parameter.default:
                texts.append(f"{name}={self._value(arg, hosts)}")
        return texts

    def _value(self, value: Any, hosts: Sequence[Stage]) -> str:
        """`hosts` are the stages whose axes it may use."""
        match value:
            case list() | tuple():
                return _list(self._value(item, hosts) for item in value)
            case Stage():
                return f"{self._tensor(value.origin_op.output(0))}.op"
            case Tensor():
                return self._tensor(value)
            case ThreadAxis():
                return self._thread(value)
            case IterVar():
                return self._axis(value.var, hosts)
            case Expr():
                return python_expr(value, lambda var: self._variable(var, hosts), self._imports)
            case TensorIntrin():
                return self._intrinsic(value)
            case Import(language, text):
                pragma = next(name for name in PRAGMAS if PRAGMAS[name] is language)
                return f"None, {quoted(pragma)}, {quoted(text)}"
            case str():
                return quoted(value)
        return repr(value.item() if isinstance(value, np.generic) else value)

    def _stage(self, stage: Stage) -> str:
        return f"s[{self._tensor(stage.origin_op.output(0))}]"

    def _tensor(self, tensor: Tensor) -> str:
        """One inside the definition is reached through the operations that read it."""
        path, op = [], tensor.op
        while not self._is_named(op):
            path.append(op)
            op = self._reader[op]
        for op in reversed(path):
            reader = self._reader[op]
            inputs, source = reader.input_tensors, f"{self._operation(reader)}.input_tensors"
            names = ["_" if t in self._names else self._new(t, t.name) for t in inputs]
            self._assign(_targets(names), source)
        if tensor not in self._names:
            source = f"{self._operation(tensor.op)}.output({tensor.value_index})"
            self._assign(self._new(tensor, tensor.name), source)
        return self._names[tensor]

    def _is_named(self, op: Operation) -> bool:
        return any(tensor in self._names for tensor in op.outputs)

    def _operation(self, op: Operation) -> str:
        return next(f"{self._names[t]}.op" for t in op.outputs if t in self._names)

    def _axis(self, var: Var, hosts: Sequence[Stage]) -> str:
        if var in self._names:
            return self._names[var]
        stage, axis = next((s, x) for s in hosts for x in s.all_iter_vars if x.var is var)
        owner, op = self._stage(stage), stage.op
        for kind, axes in ("axis", op.axis), ("reduce_axis", op.reduce_axis):
            if axis in axes:
                names = ["_" if x.var in self._names else self._new(x, x.name) for x in axes]
                self._assign(_targets(names), f"{owner}.op.{kind}")
                return self._names[var]
        is_step = isinstance(op, ScanOp) and axis is op.scan_axis
        place = "op.scan_axis" if is_step else f"all_iter_vars[{stage.all_iter_vars.index(axis)}]"
        return self._assign(self._new(axis, axis.name), f"{owner}.{place}")

    def _thread(self, axis: ThreadAxis) -> str:
        if axis.var not in self._names:
            args = [quoted(axis.thread_tag)]
            if axis.dom:
                extent = axis.dom.extent
                size = extent.value if isinstance(extent, IntImm) else self._value(extent, ())
                args.insert(0, f"(0, {size})")
            if axis.name != axis.thread_tag:
                args.append(f"name={quoted(axis.name)}")
            is_virtual = axis.thread is Thread.VIRTUAL
            hint = "virtual" if is_virtual else axis.thread_tag.replace("Idx.", "_")
            self._emit(self._new(axis, hint), "te.thread_axis", args)
        return self._names[axis.var]

    def _variable(self, var: Var, hosts: Sequence[Stage]) -> str:
        if isinstance(var, ThreadVar):
            if var not in self._threads:  # No loop is bound to its axis.
                self._threads[var] = ThreadAxis(var.thread, var.name, None)
            return f"{self._thread(self._threads[var])}.var"
        if any(axis.var is var for stage in hosts for axis in stage.all_iter_vars):
            return f"{self._axis(var, hosts)}.var"
        if var not in self._names:
            source = self._source_of(var)
            self._assign(self._new(var, var.name), source)
        return self._names[var]

    def _source_of(self, var: Var) -> str:
        """Where the definition has a size or a scalar. One that it lacks is made afresh."""
        users = [op for op in reversed(self._ops) if var in op.free_vars]
        for tensor in (t for op in users for t in op.outputs):
            for position, extent in enumerate(tensor.shape):
                if extent is var:
                    return f"{self._tensor(tensor)}.shape[{position}]"
        if not users:
            maker = "size_var" if isinstance(var, SizeVar) else "var"
            return f"te.{maker}({quoted(var.name)}, {quoted(var.dtype)})"
        among, variables = f"{self._tensor(users[0].output(0))}.op.free_vars", users[0].free_vars
        if sum(x.name == var.name for x in variables) == 1:
            return f"next(x for x in {among} if x.name == {quoted(var.name)})"
        return f"sorted({among}, key=lambda x: x.serial)[{ordered(variables).index(var)}]"

    def _intrinsic(self, intrin: TensorIntrin) -> str:
        if intrin not in self._names:
            if intrin.recipe:
                self._imports.add("tl")
                maker = identifier(str(intrin.recipe[0]))
                args = [self._value(arg, []) for arg in intrin.recipe[1:]]
                self._emit(self._new(intrin, maker), f"tl.intrinsics.{maker}", args)
            else:
                name = self._new(intrin, intrin.name)
                self._notes.append(f"# {name} is your intrinsic {quoted(intrin.name)}.")
        return self._names[intrin]

    def _hint(self, made: Tensor | IterVar, stage: Stage | None) -> str:
        """A new axis is named after the variables of those that it comes from."""
        is_laid_out = self._schedule.history[-1].primitive == "transform_layout"
        if isinstance(made, Tensor) or stage is None or is_laid_out:
            return made.name
        relation = stage.relations[-1]
        if isinstance(relation, Split):
            part = "outer" if made is relation.outer else "inner"
            return f"{self._names[relation.parent.var]}_{part}"
        joined = resolved(self._schedule, self._schedule.history[-1].args)
        name = "_".join([*(self._names[axis.var] for axis in joined), "fused"])
        return name if len(name) <= _LONGEST_FUSED_NAME else "fused"

    def _new(self, thing: Any, hint: str) -> str:
        name = stem = identifier(hint)
        number = 1
        while name in self._taken:
            number += 1
            name = f"{stem}{'_' * stem[-1].isdigit()}{number}"
        self._taken.add(name)
        self._names[thing.var if isinstance(thing, IterVar) else thing] = name
        return name

    def _assign(self, targets: str, source: str) -> str:
        self._lines.append(f"{targets} = {source}")
        return targets

    def _emit(self, targets: str, function: str, args: Sequence[str]) -> None:
        start = f"{targets} = {function}(" if targets else f"{function}("
        line = f"{start}{', '.join(args)})"
        if len(line) > _WIDTH:
            line = "\n".join([start, *(f"    {arg}," for arg in args), ")"])
        self._lines.append(line)


def _targets(names: Sequence[str]) -> str:
    return f"({names[0]},)" if len(names) == 1 else ", ".join(names)


def _list(items: Iterable[str]) -> str:
    return f"[{', '.join(items)}]"
