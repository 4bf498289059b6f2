"""The verifier: what each level allows, and the rules that no node's constructor can see."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import takewhile

from tenloom.errors import InternalError
from tenloom.ir import expr as e
from tenloom.ir import stmt as s
from tenloom.ir.asynchronous import Async, Wait
from tenloom.ir.blocks import NamedBlock
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import BOOL, INDEX, UINT32, DType
from tenloom.ir.expr import Expr, Var
from tenloom.ir.foreign import Access, Address, ForeignCall, Import, Language
from tenloom.ir.function import Function, Level
from tenloom.ir.gpu import Barrier, Combine, Launch, Shuffle, instruction_of, is_hardware, is_shared
from tenloom.ir.numerics import functions
from tenloom.ir.visit import expressions, ordered, statements, walk
from tenloom.target.instructions import INSTRUCTIONS, Instruction, MatrixMultiply, Operand

_LOWERED = (
    *(Var, e.IntImm, e.FloatImm, e.Cast, e.Binary, e.Not, e.Select, e.Call, e.Ramp, e.Broadcast),
    *(e.Load, Address, ForeignCall, Shuffle),
    *(s.Store, s.Let, s.Evaluate, s.Check, s.Prefetch, s.For, s.While, s.If),
    *(s.Allocate, s.Place, s.Free, Async, Wait, Launch, Barrier),
)
# The nodes and the kinds of loop that a function of each level may hold.
GRAMMAR: dict[Level, tuple[tuple[type, ...], tuple[s.LoopKind, ...]]] = {
    Level.WRITTEN: ((*_LOWERED, e.InRange, Combine, NamedBlock, Import), tuple(s.LoopKind)),
    Level.LOOPS: ((*_LOWERED, e.InRange, Combine), tuple(s.LoopKind)),
    Level.LOWERED: (_LOWERED, (s.LoopKind.SERIAL, s.LoopKind.PARALLEL)),
}
_NO_SIZE = "A size must be in the shape of an array parameter, or be a parameter itself."


class IllFormed(InternalError):
    """`what` is wrong with `statement`. If a user wrote it, the fault and `advice` are theirs."""

    def __init__(self, what: str, statement: s.Stmt | None, *advice: str, where: str = "") -> None:
        text = f"ill-formed IR{where}: {what}"
        if statement is not None:
            text += "\n  " + repr(statement.map_blocks(lambda _: ())).split("\n    pass")[0]
        super().__init__(text)
        self.what, self.statement, self.advice = what, statement, advice

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return InternalError, (str(self),)  # For a process that builds on behalf of another.


def verify(function: Function) -> None:
    """Raise `IllFormed` unless `function` is well formed at its level."""
    _Verifier(function).run()


def beyond_level(function: Function) -> list[str]:
    """The nodes and kinds of loop in `function` that its level does not allow."""
    nodes, loop_kinds = GRAMMAR[function.level]
    stmts = list(statements(function.body))
    types = set(map(type, (*stmts, *walk(*expressions(function.body)))))
    kinds = {x.kind for x in stmts if isinstance(x, s.For)}.difference(loop_kinds)
    strays = [x.__name__ for x in types if not issubclass(x, nodes)]
    return sorted(strays + [f"{kind.value} loop" for kind in kinds])


class _Verifier:
    def __init__(self, function: Function) -> None:
        self._function = function
        self._arguments = {*function.params, *function.sizes}
        self._scope: set[Var | Buffer] = set()
        self._statement: s.Stmt | None = None
        self._around: list[s.Stmt] = []

    def run(self) -> None:
        if strays := beyond_level(self._function):
            level = self._function.level.value
            raise self._fault(f"the level '{level}' allows no {' or '.join(strays)}")
        for argument in (*self._function.params, *self._function.sizes):
            self._bind(argument)
        for buffer in self._function.buffers:
            self._layout(buffer)
        self._block(self._function.body)

    def _fault(self, what: str, *advice: str) -> IllFormed:
        return IllFormed(what, self._statement, *advice, where=f" in '{self._function.name}'")

    def _bind(self, thing: Var | Buffer) -> None:
        if thing in self._scope:
            raise self._fault(f"'{thing.name}' is bound again while in scope")
        self._scope.add(thing)

    def _use(self, thing: Var | Buffer) -> None:
        if thing not in self._scope:
            advice = [_NO_SIZE] if isinstance(thing, Var) else []
            raise self._fault(f"'{thing.name}' is used out of scope", *advice)

    def _typed(self, role: str, expr: Expr, dtype: DType) -> None:
        if expr.dtype != dtype:
            raise self._fault(f"{role} '{expr}' is {expr.dtype}, not {dtype}")

    def _block(self, block: s.Block) -> None:
        own: set[Var | Buffer] = set()
        for stmt in block:
            self._statement = stmt
            exprs = () if isinstance(stmt, NamedBlock) else stmt.exprs
            if isinstance(stmt, s.Let) and isinstance(stmt.value, Shuffle):
                self._shuffle(stmt.value)
                exprs = stmt.value.operands
            if instruction := instruction_of(stmt):
                exprs = stmt.exprs[0].operands
                self._instruction(instruction, exprs)
            for node in walk(*exprs):
                self._node(node)
            match stmt:
                case s.Let(var, value):
                    self._typed("the value", value, var.dtype)
                    self._bind(var)
                    own.add(var)
                case s.Allocate(buffer):
                    self._layout(buffer)
                    if self._in_kernel():
                        self._kernel_scratch(buffer)
                    self._bind(buffer)
                    own.add(buffer)
                case s.Place(buffer, pointer):
                    if not isinstance(pointer, Address):
                        raise self._fault(f"'{buffer.name}' is not placed in a buffer")
                    self._layout(buffer)
                    self._bind(buffer)
                    own.add(buffer)
                case s.Free(buffer):
                    if buffer not in own:
                        raise self._fault(f"'{buffer.name}' is not this block's to free")
                    own.remove(buffer)
                    self._scope.remove(buffer)
                case _:
                    self._around.append(stmt)
                    self._other_statement(stmt)
                    self._around.pop()
        self._scope -= own

    def _other_statement(self, stmt: s.Stmt) -> None:
        match stmt:
            case s.Store(buffer, indices, value, mask):
                lanes = self._access(buffer, indices)
                self._typed("the value", value, buffer.dtype.with_lanes(buffer.dtype.lanes * lanes))
                if mask is not None:
                    self._typed("the mask", mask, BOOL.with_lanes(lanes))
            case s.For(var, start, stop, body, kind):
                self._typed("the loop variable", var, INDEX)
                self._typed("the start", start, INDEX)
                self._typed("the stop", stop, INDEX)
                if (kind is s.LoopKind.THREAD) != (stmt.thread is not None):
                    raise self._fault("a thread loop, and no other, names a thread")
                if stmt.thread is not None and start is not e.ZERO:
                    raise self._fault("a thread loop starts at zero")
                self._bind(var)
                self._block(body)
                self._scope.remove(var)
            case s.If(condition) | s.While(condition):
                self._typed("the condition", condition, BOOL)
                for block in stmt.blocks:
                    self._block(block)
            case s.Check(condition):
                self._typed("the condition", condition, BOOL)
                for part in stmt.exprs[1:]:
                    if not part.dtype.is_integer or part.dtype.lanes > 1:
                        raise self._fault(f"'{part}' in the message is not a scalar integer")
            case s.Prefetch(buffer, indices):
                if self._access(buffer, indices) > 1:
                    raise self._fault("a prefetch names one element")
            case NamedBlock():
                self._named(stmt)
            case Launch():
                self._launch(stmt)
            case Combine(totals, others, _, step):
                for buffer in totals + others:
                    self._access(buffer, ())
                self._block(step)
            case Async(_, body, regions):
                if not all(isinstance(x, Address) and x.layout is not None for x in regions):
                    raise self._fault("a region of a transfer is an address with a layout")
                self._block(body)
            case Wait(_, pending, buffers, body):
                self._typed("the count", pending, INDEX)
                if not all(isinstance(x, Address) for x in buffers):
                    raise self._fault("a wait names its buffers by addresses")
                self._block(body)
            case Barrier():
                self._require_convergent("a barrier")

    def _named(self, block: NamedBlock) -> None:
        for axis in block.axes:
            for node in walk(*axis.exprs):
                self._node(node)
            for expr in (axis.var, *axis.exprs):
                self._typed("in an axis,", expr, INDEX)
            self._bind(axis.var)
        for node in walk(block.where, *block.identity):
            self._node(node)
        self._typed("the condition", block.where, BOOL)
        for inner in block.blocks:
            self._block(inner)
        self._scope -= {axis.var for axis in block.axes}

    def _in_kernel(self) -> bool:
        return any(isinstance(stmt, Launch) for stmt in self._around)

    def _launch(self, launch: Launch) -> None:
        if sum(isinstance(stmt, Launch) for stmt in self._around) > 1:
            raise self._fault("a kernel is launched inside another")
        threads = [axis.thread for axis in launch.axes]
        if s.Thread.VIRTUAL in threads or len(set(threads)) < len(threads):
            raise self._fault("the axes of a launch are distinct hardware axes")
        for axis in launch.axes:
            self._typed("the axis", axis.var, INDEX)
            self._typed("the extent", axis.extent, INDEX)
            if axis.extent.has_load:
                raise self._fault(f"the extent of {axis.thread.value} reads memory")
            self._bind(axis.var)
        self._block(launch.body)
        self._scope -= {axis.var for axis in launch.axes}

    def _kernel_scratch(self, buffer: Buffer) -> None:
        if is_shared(buffer):
            if not isinstance(self._around[-1], Launch):
                raise self._fault(f"'{buffer.name}' is shared, but not at the top of its kernel")
        elif not isinstance(buffer.size, e.IntImm):
            raise self._fault(f"'{buffer.name}' is a thread's own, but has no constant size")

    def _shuffle(self, shuffle: Shuffle) -> None:
        self._require_convergent("a shuffle")
        if shuffle.distance < 1:
            raise self._fault("a shuffle needs a positive distance")

    def _instruction(self, instruction: Instruction, args: Sequence[Expr]) -> None:
        self._require_convergent(instruction.opcode)
        kinds = instruction.operands
        if len(args) != len(kinds) or not all(map(partial(_is_operand, instruction), kinds, args)):
            wanted = f"Its operands are {'; '.join(kind.value for kind in kinds)}."
            raise self._fault(f"{instruction.opcode} is given other operands", wanted)

    def _require_convergent(self, what: str) -> None:
        if any(isinstance(stmt, s.For) and is_hardware(stmt.thread) for stmt in self._around):
            return  # Launches are yet to be made.
        if not self._in_kernel():
            advice = "Put it inside a loop that is bound to a thread axis."
            raise self._fault(f"{what} is outside any GPU kernel", advice)
        for stmt in takewhile(lambda x: not isinstance(x, Launch), reversed(self._around)):
            if isinstance(stmt, s.For) and stmt.kind in (
                s.LoopKind.PARALLEL,
                s.LoopKind.VECTORIZED,
            ):
                raise self._fault(f"{what} is in a {stmt.kind.value} loop")

    def _node(self, node: Expr) -> None:
        match node:
            case e.FloorDiv() | e.FloorMod() if node.dtype.is_float:
                raise self._fault(f"'{node}' needs integers")
            case Var():
                self._use(node)
            case e.Load(buffer, indices):
                self._access(buffer, indices)
            case e.InRange(index, extent):
                self._typed("the index", index, INDEX)
                self._typed("the extent", extent, INDEX)
            case Address(buffer, indices, _, layout):
                self._access(buffer, indices)
                if layout is not None and len(layout) % 2:
                    raise self._fault("a layout needs as many strides as extents")
            case ForeignCall(_, Language.PTX, name):
                known = f"It must be a whole statement, and one of: {', '.join(INSTRUCTIONS)}."
                raise self._fault(f"cannot call the instruction '{name}'", known)
            case Shuffle():
                raise self._fault("a shuffle is only ever the whole value of a let")
            case e.Call(_, name):
                if name not in functions.ALL:
                    raise self._fault(f"'{name}' is not a built-in function")
                if not fits_signature(node):
                    types = ", ".join(arg.dtype for arg in node.args)
                    raise self._fault(f"'{name}' cannot make {node.dtype} of ({types})")

    def _access(self, buffer: Buffer, indices: tuple[Expr, ...]) -> int:
        """Check the place that is accessed, and count its lanes."""
        self._use(buffer)
        if len(indices) not in (1, len(buffer.shape)):
            rank = len(buffer.shape)
            raise self._fault(f"'{buffer.name}' has rank {rank}, but {len(indices)} indices")
        lanes = indices[0].dtype.lanes if len(indices) == 1 else 1
        for index in indices:
            self._typed("the index", index, INDEX.with_lanes(lanes))
        return lanes

    def _layout(self, buffer: Buffer) -> None:
        if buffer.strides is not None and len(buffer.strides) != len(buffer.shape):
            raise self._fault(f"'{buffer.name}' needs one stride a dimension")
        for extent in buffer.shape + (buffer.strides or ()):
            self._typed(f"in the layout of '{buffer.name}',", extent, INDEX)
            if extent.has_load:
                raise self._fault(f"the layout of '{buffer.name}' reads memory")
            for var in ordered(extent.free_vars):
                if var not in self._arguments:
                    what = f"the layout of '{buffer.name}' mentions '{var.name}'"
                    raise self._fault(f"{what}, which is neither a size nor a parameter", _NO_SIZE)
            for node in walk(extent):
                self._node(node)


def _is_operand(instruction: Instruction, kind: Operand, arg: Expr) -> bool:
    if not isinstance(arg, Address):
        is_fixed = kind is Operand.CONSTANT and isinstance(arg, e.IntImm)
        return (is_fixed or kind is Operand.WORD) and arg.dtype == UINT32
    buffer = arg.buffer
    if kind in (Operand.WORD, Operand.CONSTANT):
        return False
    if kind in (Operand.SHARED, Operand.GLOBAL):
        return is_shared(buffer) if kind is Operand.SHARED else buffer.scope == "global"
    dtype = instruction.dtypes[-1] if isinstance(instruction, MatrixMultiply) else UINT32
    return (
        buffer.dtype == dtype and buffer.scope in ("local", "warp") and Access.WRITE in arg.access
    )


def fits_signature(call: e.Call) -> bool:
    """Whether a built-in function can take these arguments and give this type."""
    dtype, types = call.dtype, [arg.dtype for arg in call.args]
    if call.name == "reinterpret":
        same_size = len(types) == 1 and types[0].itemsize == dtype.itemsize
        return same_size and not dtype.is_bool and not types[0].is_bool
    if call.name == functions.DOT_PRODUCT:
        terms = len(types) // 2
        is_paired = terms > 0 and types == [dtype, *[types[1]] * terms, *[types[-1]] * terms]
        is_alike = all(x.lanes == dtype.lanes and x.is_float == dtype.is_float for x in types)
        return is_paired and is_alike and dtype.element in ("int32", "float32")
    if call.name in functions.PINNED:
        is_wide_float = dtype.is_float and dtype.bits >= 32
        return is_wide_float and types == [dtype] * functions.PINNED[call.name]
    if types != [dtype] * (2 if call.name in functions.FLOAT_BINARY else 1):
        return False
    if call.name in functions.INTEGER_UNARY:
        return dtype.is_integer
    return dtype.is_float or (call.name == "abs" and dtype.is_signed)
