"""Scalar expressions, and the temporaries that keep them short, shared and in order.

A temporary is set inside the branch that needs it, so a choice stays lazy. That is done with nested
`if`s unless they would nest too deep or repeat too much. Then it is done with jumps.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from tenloom.codegen.c.foreign import CALL_PYTHON
from tenloom.codegen.c.frame import FunctionState
from tenloom.codegen.c.helpers import helper
from tenloom.codegen.c.text import Code, Level, braced, call, indented, prefixed
from tenloom.codegen.common import passed
from tenloom.ir import expr as e
from tenloom.ir.dtype import BOOL, FLOAT64, HANDLE, INT32, INT64, DType
from tenloom.ir.expr import Expr, Var
from tenloom.ir.foreign import Address, ForeignCall, Language
from tenloom.ir.visit import Descent, choice, descend, has_load, walk

# In characters: an expression worth naming if it is used twice, and one worth naming anyway.
_LONG, _TOO_LONG = 40, 120
# C promises 127 levels of blocks, and the loops need some of them.
_MAX_NESTING = 24


def evaluate(
    frame: FunctionState, roots: Sequence[Expr], is_used: bool = True
) -> tuple[list[str], list[Code]]:
    """Statements to run, and the values of the roots after them. Use each value exactly once.

    Unless it `is_used`, the one root is a call whose result is ignored.
    """
    try:
        return _Evaluation(frame, roots, is_used).run()
    except _TangledError:
        return _Jumping(frame, roots, is_used).run()


class _TangledError(Exception):
    """Nested `if`s will not do."""


class _Evaluation:
    """Evaluates with nested `if`s. What two branches share is computed in each."""

    def __init__(self, frame: FunctionState, roots: Sequence[Expr], is_used: bool) -> None:
        self.frame = frame
        self.lines: list[str] = []
        self.known: dict[Expr, Code] = {}
        self.nesting = 0
        nodes = list(walk(*roots))
        self.uses = Counter([*roots, *(x for node in nodes for x in _evaluated_operands(node))])
        self._roots = roots
        self._is_used = is_used
        self._budget = 4 * len(nodes) + 200
        self._called: set[Expr] = set()
        # C evaluates operands in any order, which matters once a call may have effects.
        calls = [node for node in nodes if isinstance(node, ForeignCall)]
        repeated = [node for node in nodes if self.uses[node] > 1]
        self._orders_calls = len(calls) > 1 or any(
            isinstance(node, ForeignCall) for node in walk(*repeated, enter=has_load)
        )
        self._orders_loads = any(
            node.language is Language.PYTHON or any(arg.dtype == HANDLE for arg in node.args)
            for node in calls
            if any(root is not node and root.has_load for root in roots)
        )

    def run(self) -> tuple[list[str], list[Code]]:
        values = [descend(self.value(root)) for root in self._roots]
        return self.lines, values

    def value(self, node: Expr) -> Descent[Code]:
        if node not in self.known:
            self._budget -= 1
            if self._budget < 0 or node in self._called:
                raise _TangledError
            self.known[node] = yield self.computed(node)
        return self.known[node]

    def computed(self, node: Expr) -> Descent[Code]:
        code: Code = yield self._operation(node)
        is_shared = self.uses[node] > 1
        if node is self._roots[-1] and not is_shared:
            return code
        must_be_named = (
            len(code.text) > (_LONG if is_shared else _TOO_LONG)
            or (isinstance(node, ForeignCall) and (self._orders_calls or self._orders_loads))
            or (isinstance(node, e.Load) and self._orders_loads)
        )
        return self.named(node.dtype, code) if must_be_named else code

    def named(self, dtype: DType, code: Code) -> Code:
        if code.text.isidentifier():
            return code
        name = self.frame.names.fresh("t")
        self.lines.append(f"{self.frame.dialect.variable(dtype, name)} = {code};")
        return Code(name)

    def declare(self, line: str) -> None:
        self.lines.append(line)

    def branch(self, node: Expr, test: Code, branches: Sequence[Expr]) -> Descent[Code]:
        if self.nesting > _MAX_NESTING:
            raise _TangledError
        outer, blocks, values = self.lines, [], []
        self.nesting += 1
        for branch in branches:
            self.lines, count = [], len(self.known)
            values.append((yield self.value(branch)))
            blocks.append(self.lines)
            while len(self.known) > count:
                self.known.popitem()
        self.nesting -= 1
        self.lines = outer
        if not any(blocks):
            if not isinstance(node, e.Select):
                del values[1 if isinstance(node, e.And) else 0]
            return self.frame.operations.apply(node, [test, *values])
        name = self.frame.names.fresh("t")
        then, otherwise = ([*x, f"{name} = {y};"] for x, y in zip(blocks, values, strict=True))
        outer += [f"{self.frame.dialect.variable(node.dtype, name)};", f"if ({test}) {{"]
        outer += [*indented(then), *braced("} else", otherwise)]
        return Code(name)

    def _operation(self, node: Expr) -> Descent[Code]:
        names = self.frame.names
        if parts := choice(node):
            test = yield self.value(parts[0])
            chosen: Code = yield self.branch(node, test, parts[1:])
            return chosen
        operands = []
        for operand in _evaluated_operands(node):
            operands.append((yield self.value(operand)))
        match node:
            case Var():
                return Code(names.read(node))
            case Address(buffer):
                return self.frame.dialect.address(f"{names.read(buffer)}[{operands[0]}]")
            case e.Load(buffer):
                element = f"{names.read(buffer)}[{operands[0]}]"
                return (
                    Code(f"{element} != 0", Level.COMPARISON)
                    if node.dtype == BOOL
                    else Code(element)
                )
            case ForeignCall():
                self._called.add(node)
                is_python = node.language is Language.PYTHON
                return (self._call_python if is_python else self._call_c)(node, operands)
        return self.frame.operations.apply(node, operands)

    def _call_c(self, node: ForeignCall, args: Sequence[Code]) -> Code:
        frame = self.frame
        if not frame.foreign.is_declared_elsewhere(node):
            return call(node.name, *args)
        # The function may be variadic, and its result may be of another type than the call's.
        typed = [
            frame.operations.cast(code, arg.dtype) if code.is_narrow else code
            for arg, code in zip(node.args, args, strict=True)
        ]
        result = call(node.name, *typed)
        is_ignored = node is self._roots[0] and not self._is_used
        return result if is_ignored else frame.operations.cast(result, node.dtype)

    def _call_python(self, node: ForeignCall, args: Sequence[Code]) -> Code:
        """Slot 0 receives the result. Integers are extended, and floats are doubles' bits."""
        frame, convert = self.frame, self.frame.operations.convert
        slots = frame.names.fresh("slots")
        self.declare(f"int64_t {slots}[{len(args) + 1}] = {{0}};")
        for slot, (arg, code) in enumerate(zip(passed(node), args, strict=True), 1):
            if arg.dtype.is_float:
                code = helper("reinterpret", (INT64, FLOAT64), convert(code, arg.dtype, FLOAT64))
            else:
                code = convert(code, arg.dtype, INT64)
            self.lines.append(f"{slots}[{slot}] = {code};")
        site = str(frame.site(node))
        failed = call(CALL_PYTHON, frame.names.read(frame.failure), site, slots)
        self.lines += braced(f"if ({failed})", frame.give_up())
        result = Code(f"{slots}[0]")
        if node.dtype.is_float:
            return convert(helper("reinterpret", (FLOAT64, INT64), result), FLOAT64, node.dtype)
        return convert(result, INT64, node.dtype)


@dataclass
class _Routine:
    """Code that computes a shared value the first time that it is jumped to, and jumps back."""

    result: Code
    label: str
    caller: str  # Zero until it is jumped to, and then which of `returns` to take.
    lines: list[str]
    returns: list[str] = field(default_factory=list)

    def definition(self) -> list[str]:
        *others, last = self.returns
        jumps = [f"if ({self.caller} == {n}) goto {label};" for n, label in enumerate(others, 1)]
        return [f"{self.label}:;", *self.lines, *jumps, f"goto {last};"]


class _Jumping(_Evaluation):
    """Evaluates with jumps. The code is flat, and has each operation once."""

    def __init__(self, frame: FunctionState, roots: Sequence[Expr], is_used: bool) -> None:
        super().__init__(frame, roots, is_used)
        self._declarations: list[str] = []
        self._routines: dict[Expr, _Routine] = {}

    def run(self) -> tuple[list[str], list[Code]]:
        lines, values = super().run()
        if self._routines:
            done = self.frame.names.fresh("done")
            routines = [
                line for routine in self._routines.values() for line in routine.definition()
            ]
            lines += [f"goto {done};", *routines, f"{done}:;"]
        return self._declarations + lines, values

    def value(self, node: Expr) -> Descent[Code]:
        if node in self.known:
            return self.known[node]
        is_certain = self.nesting == 0 and node not in self._routines
        if is_certain or self.uses[node] <= 1 or not (node.operands or node.has_load):
            code: Code = yield self.computed(node)
            if is_certain:
                self.known[node] = code
            return code
        if node not in self._routines:
            outer, self.lines = self.lines, []
            code = self.named(node.dtype, (yield self.computed(node)))
            label, caller = self.frame.names.fresh("compute"), self._temporary(INT32, "caller")
            self._routines[node] = _Routine(code, label, caller, self.lines)
            self.lines = outer
        routine, back = self._routines[node], self.frame.names.fresh("back")
        routine.returns.append(back)
        jump = f"{routine.caller} = {len(routine.returns)}; goto {routine.label};"
        self.lines += [f"if (!{routine.caller}) {{ {jump} }}", f"{back}:;"]
        return routine.result

    def named(self, dtype: DType, code: Code) -> Code:
        if code.text.isidentifier():
            return code
        name = self._temporary(dtype, "t")
        self.lines.append(f"{name} = {code};")
        return Code(name)

    def declare(self, line: str) -> None:
        self._declarations.append(line)

    def branch(self, node: Expr, test: Code, branches: Sequence[Expr]) -> Descent[Code]:
        fresh = self.frame.names.fresh
        name, otherwise, after = (
            self._temporary(node.dtype, "t"),
            fresh("otherwise"),
            fresh("after"),
        )
        self.lines.append(f"if ({prefixed('!', test)}) goto {otherwise};")
        self.nesting += 1
        value = yield self.value(branches[0])
        self.lines += [f"{name} = {value};", f"goto {after};", f"{otherwise}:;"]
        value = yield self.value(branches[1])
        self.lines += [f"{name} = {value};", f"{after}:;"]
        self.nesting -= 1
        return Code(name)

    def _temporary(self, dtype: DType, stem: str) -> str:
        name = self.frame.names.fresh(stem)
        self.declare(f"{self.frame.dialect.variable(dtype, name)} = 0;")
        return name


def _evaluated_operands(node: Expr) -> Sequence[Expr]:
    match node:
        case Address(_, indices):
            return indices
        case ForeignCall(_, Language.PYTHON):
            return passed(node)
    return node.operands
