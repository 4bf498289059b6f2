"""Common subexpression elimination, for values that are shared between the branches of choices.

A choice evaluates one branch only, so the vectorizer and the back ends make a copy of a value for
each chain of branches that leads to it. In an iteration, those copies double with each step.
"""

from __future__ import annotations

from collections import Counter, defaultdict

from tenloom.analysis.context import calls_out, is_in_range, map_body, map_inside, map_statements
from tenloom.arith.facts import Facts
from tenloom.arith.paths import Path, branch_tests, has_exact_paths, loads_with_paths
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import INDEX
from tenloom.ir.expr import Expr, InRange, Load, Logical, Select, Var
from tenloom.ir.function import Function
from tenloom.ir.stmt import Block, Let, Stmt, Store
from tenloom.ir.visit import certain_loads, rebuilt, statements, walk, written_buffers

_MAX_COPIES = 8  # Of one value, in a statement that is left as it is.


def name_shared_values(
    function: Function, may_read_unwritten: bool = True, only_if_checked: bool = False
) -> Function:
    """Evaluate each shared value once, ahead of a statement that would make many copies of one.

    z1 = if_then_else(X[i] < 2, X[i] * X[i], X[i])         t = X[i]
    Y[i] = if_then_else(z1 < 2, z1 * z1, z1)         ->    t_1 = if_then_else(t < 2, t * t, t)
                                                           Y[i] = if_then_else(t_1 < 2, ...)

    A value that is not certain to be needed moves only if its loads are in range anyway. They may
    then read scratch that was never written, to no effect, which the interpreter would refuse.

    `only_if_checked` keeps to statements that check an index from memory, as a binary search does.
    Each of those checks would repeat all the steps before it.
    """
    candidates = (x for x in statements(function.body) if isinstance(x, Store | Let))
    tangled = {x for x in candidates if _needs_names(x, only_if_checked)}
    if not tangled:
        return function
    unsafe = set[Buffer]() if may_read_unwritten else written_buffers(function.body)

    def block(stmts: Block, facts: Facts) -> Block:
        return map_statements(stmts, facts, statement)

    def statement(stmt: Stmt, facts: Facts) -> Block:
        if stmt in tangled:
            return _with_names(stmt, facts, unsafe)
        return (map_inside(stmt, facts, block),)

    return map_body(function, block)


def _needs_names(stmt: Stmt, only_if_checked: bool) -> bool:
    nodes = list(walk(*stmt.exprs))
    if only_if_checked and not any(isinstance(x, InRange) and x.index.has_load for x in nodes):
        return False
    return _is_tangled(stmt.exprs, nodes) and not calls_out(*stmt.exprs)


def _is_tangled(roots: tuple[Expr, ...], nodes: list[Expr]) -> bool:
    """Whether some value is reached through too many different chains of branches."""
    if sum(isinstance(node, Select | Logical) for node in nodes) < 3:
        return False
    chains: dict[tuple[int, Expr], int] = {}  # A chain's number and one more test give another's.
    reached: dict[Expr, set[int]] = defaultdict(set, {root: {0} for root in roots})
    for node in reversed(nodes):
        if not _is_worth_naming(node):
            continue
        if len(reached[node]) > _MAX_COPIES:
            return True
        for operand, test in zip(node.operands, branch_tests(node), strict=True):
            reached[operand].update(
                chain if test is None else chains.setdefault((chain, test), len(chains) + 1)
                for chain in reached[node]
            )
    return False


def _is_worth_naming(node: Expr) -> bool:
    """Positions and tests of them stay in sight of the passes that reason about them."""
    is_data = node.dtype.element != INDEX and not node.dtype.is_bool
    return node.has_load or (is_data and bool(node.operands)) or isinstance(node, Select)


def _with_names(stmt: Stmt, facts: Facts, unsafe: set[Buffer]) -> Block:
    nodes = list(walk(*stmt.exprs))
    uses = Counter([*stmt.exprs, *(operand for node in nodes for operand in node.operands)])
    certain = _certain(stmt.exprs, nodes)
    lets: list[Stmt] = []
    done: dict[Expr, Expr] = {}
    made: set[tuple[Expr, ...]] = set()  # Each gather by the names so far, with its conditions.

    def is_safe(access: Expr, path: Path) -> bool:
        """Whether it does no harm where its value is not needed."""
        if (access, *path.conditions) in made:
            return True
        if not isinstance(access, Load) or access.buffer in unsafe:
            return False
        return is_in_range(access, path.facts)

    for node in nodes:
        new = done[node] = rebuilt(node, [done[x] for x in node.operands])
        if uses[node] == 1 or not _is_worth_naming(node):
            continue
        reached = loads_with_paths(facts, new, widen=True)
        accesses = [(x, path) for x, path in reached if isinstance(x, Load | InRange)]
        if node in certain or all(is_safe(*access) for access in accesses):
            done[node] = name = Var("t", node.dtype)
            lets.append(Let(name, new))
            for access, path in accesses:
                if has_exact_paths(access):
                    made.update((x, *path.conditions) for x in (access, *certain_loads([access])))
    return *lets, stmt.map_exprs(done.__getitem__)


def _certain(roots: tuple[Expr, ...], nodes: list[Expr]) -> set[Expr]:
    """The nodes that are evaluated whichever way the choices go."""
    needs: dict[Expr, int] = {}  # A bit for each node.
    for position, node in enumerate(nodes):
        needed = 1 << position
        for operand, test in zip(node.operands, branch_tests(node), strict=True):
            needed |= needs[operand] if test is None else 0
        if isinstance(node, Select):
            needed |= needs[node.true_value] & needs[node.false_value]
        needs[node] = needed
    return {x for n, x in enumerate(nodes) if any(needs[root] >> n & 1 for root in roots)}
