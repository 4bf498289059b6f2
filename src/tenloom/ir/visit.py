"""Traversal. Expressions may be very deep, so nothing here recurses on them."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from tenloom.ir import ops
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import FALSE, TRUE, And, Cast, Expr, InRange, Load, Logical, Select, Var
from tenloom.ir.foreign import Access, Address
from tenloom.ir.stmt import Block, ExprMap, Stmt, Store

T = TypeVar("T")
Descent = Generator[Any, Any, T]


def descend(call: Descent[T]) -> T:
    """Run a recursive generator on an explicit stack. It recurses with `x = yield visit(child)`."""
    stack: list[Descent[Any]] = [call]
    result: Any = None
    while stack:
        try:
            stack.append(stack[-1].send(result))
            result = None
        except StopIteration as finished:
            stack.pop()
            result = finished.value
    return result  # type: ignore[no-any-return]


def ordered(variables: Iterable[Var]) -> list[Var]:
    """Variables in order of creation. A set's own order differs from run to run."""
    return sorted(variables, key=lambda var: var.serial)


def walk(*roots: Expr, enter: Callable[[Expr], bool] | None = None) -> Iterator[Expr]:
    """Each distinct node once, operands first. A node that `enter` rejects is skipped whole."""
    seen: set[Expr] = set()
    stack: list[Any] = [*roots[::-1]]  # A None lies on each node whose operands are above it.
    while stack:
        node = stack.pop()
        if node is None:
            yield stack.pop()
        elif node not in seen:
            seen.add(node)
            if enter is None or enter(node):
                if node.operands:
                    stack += node, None, *node.operands[::-1]
                else:
                    yield node


def has_load(expr: Expr) -> bool:
    return expr.has_load


def choice(node: Expr) -> tuple[Expr, Expr, Expr] | None:
    """The condition and the branches, if `node` evaluates only one branch."""
    if not isinstance(node, (Select, Logical)) or node.operands[0].dtype.lanes > 1:
        return None
    if isinstance(node, Select):
        return node.condition, node.true_value, node.false_value
    return (node.a, node.b, FALSE) if isinstance(node, And) else (node.a, TRUE, node.b)


def bare(node: Expr) -> Expr:
    """`node` without the marks of doubtful indices around it."""
    while isinstance(node, InRange):
        node = node.value
    return node


def rebuilt(node: Expr, operands: list[Expr]) -> Expr:
    """`node` on `operands`: itself if they are its own."""
    for new, old in zip(operands, node.operands, strict=True):
        if new is not old:
            return node.with_operands(operands)
    return node


def rewrite(expr: Expr, change: ExprMap, enter: Callable[[Expr], bool] | None = None) -> Expr:
    """Apply `change` to each node that `walk` visits, once its operands are rewritten."""
    done: dict[Expr, Expr] = {}
    for node in walk(expr, enter=enter):
        done[node] = change(rebuilt(node, [done.get(x, x) for x in node.operands]))
    return done.get(expr, expr)


def substitute(expr: Expr, values: Mapping[Var, Expr]) -> Expr:
    """Replace variables, all at once.

    An index may replace a variable of another integer type. It is converted straight to whatever
    type the variable was converted to, so it never wraps on the way.
    """
    return _substitution(values)(expr)


def _substitution(values: Mapping[Var, Expr]) -> ExprMap:
    """`substitute`, for several expressions that may share nodes."""
    done: dict[Expr, Expr] = {}
    lacks = values.keys().isdisjoint

    def is_new(node: Expr) -> bool:
        return not (node in done or lacks(node.free_vars))

    def substituted(expr: Expr) -> Expr:
        for node in walk(expr, enter=is_new) if is_new(expr) else ():
            if isinstance(node, Var):
                done[node] = ops.astype(values[node], node.dtype)
            elif isinstance(node, Cast) and isinstance(node.value, Var):
                done[node] = ops.astype(values[node.value], node.dtype)
            else:
                done[node] = node.with_operands([done.get(x, x) for x in node.operands])
        return done.get(expr, expr)

    return substituted


def statements(block: Block) -> Iterator[Stmt]:
    """Every statement, each before those inside it."""
    stack = list(reversed(block))
    while stack:
        stmt = stack.pop()
        yield stmt
        for inner in reversed(stmt.blocks):
            stack.extend(reversed(inner))


def expressions(block: Block) -> list[Expr]:
    """The expressions of every statement."""
    return [expr for stmt in statements(block) for expr in stmt.exprs]


def rewrite_statements(block: Block, change: Callable[[Stmt], Iterable[Stmt]]) -> Block:
    """Replace each statement by any number of others, innermost first."""
    return tuple(
        new
        for stmt in block
        for new in change(stmt.map_blocks(lambda inner: rewrite_statements(inner, change)))
    )


def map_exprs(block: Block, change: ExprMap) -> Block:
    """Apply `change` to each whole expression of every statement."""
    return rewrite_statements(block, lambda stmt: [stmt.map_exprs(change)])


def substitute_block(block: Block, values: Mapping[Var, Expr]) -> Block:
    return map_exprs(block, _substitution(values))


def loads_in(*exprs: Expr) -> list[Load]:
    return [node for node in walk(*exprs, enter=has_load) if isinstance(node, Load)]


def certain_loads(exprs: Iterable[Expr]) -> list[Load]:
    """The loads that no condition guards."""
    nodes = walk(*exprs, enter=lambda x: x.has_load and not isinstance(x, Select | Logical))
    return [node for node in nodes if isinstance(node, Load)]


def loaded_buffers(*exprs: Expr) -> set[Buffer]:
    """The buffers that the expressions read or point into."""
    return {
        node.buffer for node in walk(*exprs, enter=has_load) if isinstance(node, Load | Address)
    }


def accesses(block: Block) -> list[Store | Load | Address]:
    """Every store, and then each distinct load and address."""
    inside = list(statements(block))
    nodes = walk(*(expr for stmt in inside for expr in stmt.exprs), enter=has_load)
    return [x for x in (*inside, *nodes) if isinstance(x, (Store, Load, Address))]


def is_write(access: Store | Load | Address) -> bool:
    """Whether it is a store, or lets outside code write."""
    if isinstance(access, Address):
        return Access.WRITE in access.access
    return isinstance(access, Store)


def written_buffers(block: Block) -> set[Buffer]:
    """The buffers that the block stores to, or lets outside code write."""
    return {x.buffer for x in accesses(block) if is_write(x)}
