"""Whether a parallel loop has its `min_work`, in operations on scalars or vectors."""

from __future__ import annotations

from collections.abc import Callable

from tenloom.analysis.context import calls_out
from tenloom.codegen.llvm.frame import StackFrame
from tenloom.codegen.llvm.values import I1, Type, Value, constant
from tenloom.ir import stmt as s
from tenloom.ir.dtype import INDEX
from tenloom.ir.expr import Call, Expr
from tenloom.ir.numerics.functions import PINNED
from tenloom.ir.visit import expressions, statements, walk
from tenloom.target.machines import Cpu

_FUNCTION_COST = 16
_DOUBLE = Type("double")
_PREDICTABLE = s.Store | s.Let | s.For | s.If | s.Allocate | s.Free | s.Prefetch


def _min_work(loop: s.For, machine: Cpu) -> int:
    """Or else 0: where the work depends on data, and by default where it depends on nothing."""
    inner = list(statements((loop,)))
    if not all(isinstance(x, _PREDICTABLE) for x in inner) or calls_out(*expressions((loop,))):
        return 0
    control = [expr for x in inner if isinstance(x, s.For | s.If) for expr in x.exprs]
    own = {x.var for x in inner if isinstance(x, s.For)}
    names = {x.var for x in inner if isinstance(x, s.Let)}
    if any(x.has_load or x.free_vars & names for x in control):
        return 0
    if loop.options.min_work is not None:
        return loop.options.min_work
    return machine.wake_cost if any(x.free_vars - own for x in control) else 0


def is_worth_sharing(loop: s.For, frame: StackFrame, value: Callable[[Expr], Value]) -> Value:
    """Go through the loops without their stores, taking each one's middle step for them all."""
    code = frame.code
    if not (least := _min_work(loop, code.target.machine)):
        return constant(I1, 1)
    total = code.alloca(8, 8, "work")
    code.store(constant(_DOUBLE, 0), total, 8)

    def count(block: s.Block, times: Value) -> None:
        if cost := sum(_cost(stmt.value) for stmt in block if isinstance(stmt, s.Store | s.Let)):
            work = code.op("fmul", times, cost)
            code.store(code.op("fadd", code.load(_DOUBLE, total, 8), work), total, 8)
        for stmt in block:
            if isinstance(stmt, s.If):
                holds = value(stmt.condition)
                for test, branch in zip(
                    (holds, code.op("xor", holds, 1)), stmt.blocks, strict=True
                ):
                    with code.when(test):
                        count(branch, times)
            elif isinstance(stmt, s.For):
                start, stop = value(stmt.start), value(stmt.stop)
                with code.when(code.compare("slt", start, stop)):
                    steps = code.op("sub", stop, start)
                    middle = code.op("lshr", code.op("sub", steps, 1), 1)
                    frame.variables[stmt.var] = code.op("add", start, middle)
                    count(stmt.body, code.op("fmul", times, code.cast("uitofp", steps, "double")))

    count((loop,), constant(_DOUBLE, 1))
    return code.compare("oge", code.load(_DOUBLE, total, 8), least)


def _cost(value: Expr) -> int:
    nodes = walk(value, enter=lambda node: node.dtype.element != INDEX)
    return 1 + sum(
        _FUNCTION_COST if isinstance(node, Call) and node.name not in PINNED else 1
        for node in nodes
    )
