"""From IR to Python code that runs it.

The code runs in one flat namespace. Its names are all made here, and everything else that it needs
is put in that namespace as an object, so no text of the user's is ever compiled.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import partial
from types import CodeType
from typing import Any, NoReturn

from tenloom.errors import BoundsError
from tenloom.interp import foreign, gpu, warps
from tenloom.interp.gpu import NARROW_LIMIT, Namespace
from tenloom.interp.operations import operation, scalar
from tenloom.ir import expr as e
from tenloom.ir import stmt as s
from tenloom.ir.asynchronous import Async, Wait
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import BOOL, INDEX
from tenloom.ir.expr import Expr, IntImm, Var
from tenloom.ir.foreign import Address, ForeignCall
from tenloom.ir.gpu import Barrier, Launch, Shuffle, instruction_of, is_shared
from tenloom.ir.visit import Descent, choice, descend, walk
from tenloom.runtime.slots import failure_text

# Python compiles at most 20 nested loops and 200 nested brackets.
_MAX_NESTING = 16
_MAX_DEPTH = 40
_MAX_LENGTH = 10_000
_MAX_REPEATED_LENGTH = 200


@dataclass(frozen=True)
class _Code:
    """A Python expression, which may use the results of the steps that it `needs`."""

    text: str
    depth: int = 0
    needs: tuple[_Step, ...] = ()


@dataclass(frozen=True, eq=False)
class _Step:
    """A part of an expression too large for Python. Running `code` sets `name` to its value.

    The step for a `choice` needs one step for each operand, and runs only those that are chosen.
    """

    name: str
    code: CodeType
    needs: tuple[_Step, ...]
    choice: Expr | None

    def __call__(self, namespace: Namespace) -> Any:
        return descend(self.run(namespace, set()))

    def run(self, namespace: Namespace, done: set[_Step]) -> Descent[Any]:
        if self not in done:
            needs = self.needs
            if self.choice is not None:
                holds = bool((yield needs[0].run(namespace, done)))
                if isinstance(self.choice, e.Select):
                    needs = (needs[1 if holds else 2],)
                elif holds != isinstance(self.choice, e.And):
                    needs = ()
            for step in needs:
                yield step.run(namespace, done)
            exec(self.code, namespace)
            done.add(self)
        return namespace[self.name]


class Translator:
    """Makes code to run in a copy of `namespace`.

    Whoever runs it adds the arguments, each under its `name`, a `clock`, and a function
    `allocate(buffer, shape, strides)` that gives a `Memory`.
    """

    def __init__(self, native: foreign.Native | None) -> None:
        self.namespace: Namespace = {}
        self._native = native
        self._names: dict[Expr | Buffer, str] = {}
        self._formulas: dict[Expr, str] = {}
        self._launch: Launch | None = None

    def name(self, thing: Expr | Buffer) -> str:
        return self._names.setdefault(thing, f"v{len(self._names)}")

    def block(self, block: s.Block) -> CodeType:
        return compile("\n".join(self._block(block, 0)), "<interp>", "exec")

    def strides(self, buffer: Buffer) -> CodeType:
        return compile(self._tuple(buffer.element_strides), "<interp>", "eval")

    def _object(self, value: object) -> str:
        name = f"k{len(self.namespace)}"
        self.namespace[name] = value
        return name

    def _block(self, block: s.Block, nesting: int) -> list[str]:
        if nesting > _MAX_NESTING and self._launch:
            code = self._object(self._generator(block))
            return [f"yield from {self._object(gpu.start)}({code}, globals())"]
        if nesting > _MAX_NESTING:
            return [f"exec({self._object(self.block(block))})"]
        return [line for stmt in block for line in self._statement(stmt, nesting)] or ["pass"]

    def _generator(self, block: s.Block) -> CodeType:
        """A function that runs `block` for one GPU thread, which has a namespace of its own."""
        lines = self._block(block, 1)
        variables = ", ".join(["checked", *self._names.values()])
        made: Namespace = {}
        exec("\n ".join(["def thread():", f"global {variables}", "yield from ()", *lines]), made)
        code: CodeType = made["thread"].__code__
        return code

    def _kernel(self, launch: Launch) -> gpu.Kernel:
        shared = tuple(x for x in launch.body if isinstance(x, s.Allocate) and is_shared(x.buffer))
        setup = self.block(shared)
        self._launch = launch
        body = self._generator(tuple(x for x in launch.body if x not in shared))
        self._launch = None
        return gpu.Kernel(launch, [self.name(axis.var) for axis in launch.axes], setup, body)

    def _statement(self, stmt: s.Stmt, nesting: int) -> list[str]:
        if isinstance(stmt, Launch):
            kernel = self._object(self._kernel(stmt))
            return [f"{kernel}(globals(), clock, *{self._tuple(stmt.exprs)})"]
        if isinstance(stmt, s.Let) and isinstance(shuffle := stmt.value, Shuffle):
            meeting = self._object(gpu.Meeting(shuffle.distance))
            return [f"{self.name(stmt.var)} = yield {meeting}, {self._expr(shuffle.value)}"]
        if instruction := instruction_of(stmt):
            operands = ", ".join(map(self._operand, stmt.exprs[0].operands))
            return [f"yield from {self._object(warps.runner(instruction))}({operands})"]
        if isinstance(stmt, s.Evaluate) and isinstance(call := stmt.value, ForeignCall):
            return [self._call(call, [self._expr(x) for x in call.args])]
        values = [self._expr(x) for x in stmt.exprs]
        blocks = [[f" {line}" for line in self._block(x, nesting + 1)] for x in stmt.blocks]
        match stmt:
            case s.Store(buffer, indices, value, mask):
                if value.dtype == INDEX:
                    values[len(indices)] = f"{self._object(INDEX.wrap)}({values[len(indices)]})"
                method = "store" if value.dtype.lanes == 1 and mask is None else "store_lanes"
                return [self._access(buffer, method, len(indices), values)]
            case s.For(var, kind=s.LoopKind.SERIAL | s.LoopKind.UNROLLED):
                return [f"for {self.name(var)} in range({', '.join(values)}):", *blocks[0]]
            case s.For(var):
                loop = ", ".join([self._object(stmt), *values])
                return [f"for {self.name(var)} in clock.iterate({loop}):", *blocks[0]]
            case s.While():
                return [f"while {values[0]}:", *blocks[0]]
            case s.If():
                return [f"if {values[0]}:", *blocks[0], "else:", *blocks[1]]
            case s.Let(var):
                return [f"{self.name(var)} = {values[0]}"]
            case s.Allocate(buffer) | s.Place(buffer):
                layout = f"{self._tuple(buffer.shape)}, {self._tuple(buffer.element_strides)}"
                layout += "".join(f", space={pointer}.rest()" for pointer in values)
                return [f"{self.name(buffer)} = allocate({self._object(buffer)}, {layout})"]
            case s.Free(buffer):
                memory = self.name(buffer)
                return [f"clock.queues.require_unused({memory}, 'is freed')", f"del {memory}"]
            case Async(queue):
                group = self._object(None)
                issue = f"with clock.queues.issue({self._object(queue)}, {not values}) as {group}:"
                return [issue, *(f" {x}.hand_over({group})" for x in values), *blocks[0]]
            case Wait(queue):
                wait = f"clock.queues.wait({self._object(queue)}, {values[0]})"
                return [wait, *(line.removeprefix(" ") for line in blocks[0])]
            case s.Check() as check:
                fail = self._object(partial(_fail, check))
                return [f"if not {values[0]}: {fail}({', '.join(values[1:])})"]
            case Barrier():
                return [f"yield {self._object(gpu.Meeting())}, None"]
        # An `Evaluate` or a `Prefetch`.
        return values

    def _operand(self, node: Expr) -> str:
        if not isinstance(node, Address):
            return self._expr(node)
        offset = self._expr(node.buffer.offset(node.indices))
        return f"{self._object(warps.Element)}({self.name(node.buffer)}, {offset})"

    def _access(self, buffer: Buffer, method: str, rank: int, operands: list[str]) -> str:
        memory = self.name(buffer)
        offset = operands[0] if rank == 1 else f"{memory}.offset({', '.join(operands[:rank])})"
        return f"{memory}.{method}({', '.join([offset, *operands[rank:]])})"

    def _call(self, call: ForeignCall, args: list[str]) -> str:
        return f"{self._object(foreign.caller(call, self._native))}({', '.join(args)})"

    def _tuple(self, exprs: tuple[Expr, ...]) -> str:
        return f"({''.join(f'{self._expr(x)}, ' for x in exprs)})"

    def _expr(self, root: Expr) -> str:
        """Code for `root` that performs each distinct load and call in it at most once."""
        nodes = list(walk(root))
        uses = Counter(operand for node in nodes for operand in node.operands)
        codes: dict[Expr, _Code] = {}
        resets = []
        for node in nodes:
            operands = [codes[x] for x in node.operands]
            if choice(node) and any(x.needs for x in operands[1:]):
                codes[node] = self._step(self._combine(node, list(map(self._step, operands))), node)
                continue
            code = self._combine(node, operands)
            if uses[node] > 1 and (node.has_load or len(code.text) > _MAX_REPEATED_LENGTH):
                # Which use comes first is known only at run time, as any may be skipped.
                name = self.name(node)
                text = f"({name} if {name} is not None else ({name} := {code.text}))"
                code = _Code(text, code.depth + 1, code.needs)
                resets.append(f"{name} := None")
            too_large = code.depth > _MAX_DEPTH or len(code.text) > _MAX_LENGTH
            codes[node] = self._step(code) if too_large else code
        text = codes[root].text
        if codes[root].needs:
            text = f"{self._object(self._step(codes[root]).needs[0])}(globals())"
        return f"({', '.join(resets)}, {text})[-1]" if resets else text

    def _combine(self, node: Expr, operands: list[_Code]) -> _Code:
        text = self._formula(node).format(*[x.text for x in operands])
        depth = 1 + max([x.depth for x in operands], default=0)
        if self._launch and self._launch.is_narrow and node.dtype.element == INDEX:
            text, depth = self._narrow(node, text), depth + 1
        return _Code(text, depth, tuple(step for x in operands for step in x.needs))

    def _narrow(self, index: Expr, text: str) -> str:
        """`text`, made to fail if its value needs more than 32 bits."""
        if isinstance(index, IntImm) and -NARROW_LIMIT <= index.value < NARROW_LIMIT:
            return text
        value = f"(checked := {text})"
        if index.dtype.lanes > 1:
            value += ".min() and checked.max()"
        fail = f"{self._object(partial(gpu.too_wide, index))}(checked)"
        return f"(checked if {-NARROW_LIMIT} <= {value} < {NARROW_LIMIT} else {fail})"

    def _step(self, code: _Code, chooser: Expr | None = None) -> _Code:
        """`code` moved to a step of its own."""
        name = self._object(None)
        step = _Step(
            name, compile(f"{name} = {code.text}", "<interp>", "exec"), code.needs, chooser
        )
        return _Code(name, needs=(step,))

    def _formula(self, node: Expr) -> str:
        """Code for the operation of `node`, with a numbered gap for each operand."""
        if node not in self._formulas:
            self._formulas[node] = self._new_formula(node)
        return self._formulas[node]

    def _new_formula(self, node: Expr) -> str:
        gaps = [f"{{{position}}}" for position in range(len(node.operands))]
        match node:
            case Var():
                return self.name(node)
            case IntImm(_, value):
                return str(value)
            case e.FloatImm(dtype, number):
                return self._object(scalar(dtype, number))
            case e.Load(buffer, indices, mask):
                method = "load" if node.dtype.lanes == 1 and mask is None else "load_lanes"
                return self._access(buffer, method, len(indices), gaps)
            case Address(buffer):
                args = ", ".join([self._object(node), self.name(buffer), *gaps])
                return f"{self._object(foreign.Pointer.of)}({args})"
            case ForeignCall():
                return f"{self._object(partial(foreign.result, node))}({self._call(node, gaps)})"
            case e.InRange(place=place):
                return f"({self._object(partial(_check_range, place))}({{0}}, {{1}}) or {{2}})"
            case e.Select() if choice(node):
                return "({1} if {0} else {2})"
            case e.Not() if node.dtype == BOOL:
                return "(not {0})"
            case e.Binary() if _python_agrees(node):
                return f"({{0}} {node.symbol} {{1}})"
        return f"{self._object(operation(node))}({', '.join(gaps)})"


def _python_agrees(node: e.Binary) -> bool:
    """Whether Python's own operator computes `node`."""
    match node:
        case e.Compare():
            return True
        case e.Logical():
            return node.dtype == BOOL
        case e.Add() | e.Sub() | e.Mul():
            return node.dtype == INDEX or node.dtype.is_float or node.dtype.lanes > 1
        case e.FloorDiv(_, IntImm(_, divisor)) | e.FloorMod(_, IntImm(_, divisor)):
            return divisor > 0
    return False


def _check_range(place: str, index: int, extent: int) -> None:
    if not 0 <= index < extent:
        raise BoundsError(f"index {index} is out of range for {place}, whose extent is {extent}")


def _fail(check: s.Check, *values: int) -> NoReturn:
    raise BoundsError(failure_text(check, map(int, values)))
