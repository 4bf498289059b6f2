"""Floating-point contraction: keeping a tensor to one value, however many copies of it there are.

A back end may fuse a product into the sum that uses it, and decides anew for each copy of a
formula. With `T = X * c` inlined, `max(T)` would see the rounded product and `T - max` the exact
one. So where an element may be both computed and used more than once, each product is pinned:

    a * b + c    ->    multiply_add(a, b, c)
    a * b        ->    rounded_product(a, b)

An element that is used once cannot disagree with itself, so its formula is left to the back end.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace

from tenloom.analysis.divergence import is_injective
from tenloom.arith.poly import poly
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.dtype import INDEX
from tenloom.ir.expr import ONE, Expr, Read, Var
from tenloom.ir.numerics.functions import MULTIPLY_ADD, ROUNDED_PRODUCT
from tenloom.ir.visit import has_load, rebuilt, rewrite, substitute, walk
from tenloom.schedule.schedule import Schedule
from tenloom.schedule.stage import Stage
from tenloom.tensor.compute import ComputeOp, Formula
from tenloom.tensor.tensor import tensor_of


class FloatContraction:
    """Which stages' products are pinned.

    The stages in `stepped` run again at each step of a scan. Those that are `repeated` are also
    computed a second time, under another schedule, and so is all that they read.
    """

    def __init__(
        self, schedule: Schedule, stepped: Collection[Stage], repeated: Collection[Stage]
    ) -> None:
        self._pinned: set[Stage] = set()
        self._absorbed: set[Stage] = set()  # Products that are used once, by a pinned stage.
        self._has_pins = False  # In the formulas so far.
        self._terms: set[Stage] = set()  # Their values go straight into one reduction.
        # An intrinsic is matched against their formulas, and does the arithmetic in its own way.
        self._matched: set[Stage] = set()
        self._schedule, stages = schedule, schedule.stages
        local = {x for x in stages if x.is_inlined or x.attachment or x in stepped}
        twice = set(repeated)
        uses: dict[Stage, list[tuple[Stage, Read | None]]] = defaultdict(list)
        for stage in reversed(stages):
            sources = {schedule[tensor] for tensor in stage.op.input_tensors}
            if stage.tensorized or stage in self._matched:
                self._matched |= {stage, *(source for source in sources if source.is_inlined)}
            if stage in twice:
                twice |= sources
                self._pinned.add(stage)
            elif stage in local:
                self._classify(stage, uses[stage])
            if isinstance(stage.op, ComputeOp) and not local.isdisjoint(sources):
                for read in _uses(stage.op.formula):
                    uses[schedule[tensor_of(read)]].append((stage, read))
            else:
                for source in sources:
                    uses[source].append((stage, None))

    def formula(self, stage: Stage, formula: Formula) -> Formula:
        """The stage's own formula, pinned if it needs to be."""
        if stage not in self._pinned or stage in self._matched:
            return formula
        if not any(map(_is_fusable_product, walk(*formula.exprs))):
            return formula
        self._has_pins = True
        formula = formula.map(lambda expr: rewrite(expr, _pinned))
        if stage in self._terms or _takes_terms_once(formula):
            # The reduction's own step fuses these, and nothing else sees them.
            terms = (rewrite(x, _plain_product, _is_outermost) for x in formula.values)
            return replace(formula, values=tuple(terms))
        return formula

    def fused(self, node: Expr, expanded: Expr) -> Expr:
        """`expanded`, which is `node` with its reads inlined, fused with a product of its own."""
        for side in (1, 0) if self._absorbed and isinstance(node, e.Add | e.Sub) else ():
            read = node.operands[side]
            is_own = isinstance(read, Read) and self._schedule[tensor_of(read)] in self._absorbed
            if is_own and _is_call(expanded.operands[side], ROUNDED_PRODUCT):
                return _multiply_add(expanded, side)
        return expanded

    def tidied(self, formula: Formula) -> Formula:
        """A formula with its producers inlined, less the pins of products that reach no sum."""
        if not self._has_pins:
            return formula
        nodes = list(walk(*formula.exprs))
        fusable = set(formula.values if formula.combiner else ())
        for node in reversed(nodes):
            if _is_sum(node) or (node in fusable and _may_vanish(node)):
                fusable.update(node.operands)
        done: dict[Expr, Expr] = {}
        for node in nodes:
            new = rebuilt(node, [done[x] for x in node.operands])
            done[node] = new if node in fusable else _plain_product(new)
        return formula.map(done.__getitem__)

    def _classify(self, stage: Stage, uses: list[tuple[Stage, Read | None]]) -> None:
        if len(uses) != 1:
            self._pinned.add(stage)
            return
        ((reader, read),) = uses
        if read is not None and isinstance(op := reader.op, ComputeOp):
            feeds_reduction = op.formula.combiner is not None or reader in self._terms
            if stage.is_inlined and feeds_reduction and _is_result(read, op.formula):
                self._terms.add(stage)
            if not _reads_each_element_once(op, read):
                self._pinned.add(stage)
        if reader in self._pinned and stage not in self._pinned:
            self._pinned.add(stage)
            if isinstance(op := stage.op, ComputeOp) and isinstance(op.formula.values[0], e.Mul):
                self._absorbed.update([stage] if len(op.outputs) == 1 else ())


def _uses(formula: Formula) -> Iterator[Read]:
    """Each read, twice if its value goes to more than one place. An index goes to a check too."""
    counts = Counter(formula.exprs[len(formula.values) :] * 2)
    counts.update(formula.values * (1 if not formula.combiner or _takes_terms_once(formula) else 2))
    for node in reversed(list(walk(*formula.exprs, enter=has_load))):
        count = min(counts[node], 2)
        for operand in node.operands:
            counts[operand] += 2 if operand.dtype == INDEX else count
        if isinstance(node, Read):
            yield from [node] * count


def _takes_terms_once(formula: Formula) -> bool:
    """Whether this is a reduction whose step uses each term in one place."""
    if (combiner := formula.combiner) is None:
        return False
    counts = Counter(x for node in walk(*combiner.result) for x in node.operands)
    counts.update(combiner.result)
    return all(counts[term] <= 1 for term in combiner.rhs)


def _reads_each_element_once(op: ComputeOp, read: Read) -> bool:
    if {x.var for x in op.root_axes} <= {x.value for x in read.indices if isinstance(x, e.Cast)}:
        return True
    extents = [span.extent for span in op.root_ranges]
    variables: dict[Var, Var] = {axis.var: Var(axis.name) for axis in op.root_axes}
    counts = {v: poly(n) for v, n in zip(variables.values(), extents, strict=True) if n is not ONE}
    told: set[Var] = set()
    for index in read.indices:
        value = poly(substitute(index, variables))
        own = {var: count for var, count in counts.items() if var in value.free_vars}
        if is_injective(value, own):
            told.update(own)
    return len(told) == len(counts)


def _is_result(read: Read, formula: Formula) -> bool:
    """Whether the formula's value is the read's, or a choice of that and others."""
    return read in set(walk(*formula.values, enter=lambda x: isinstance(x, e.Select | Read)))


def _is_outermost(node: Expr) -> bool:
    return isinstance(node, e.Select) or _is_call(node, ROUNDED_PRODUCT)


def _is_sum(node: Expr) -> bool:
    is_float_sum = isinstance(node, e.Add | e.Sub) and node.dtype.is_float
    return is_float_sum or _is_call(node, MULTIPLY_ADD)


def _may_vanish(node: Expr) -> bool:
    """Whether a compiler may reduce the node to one of its operands, or to that negated."""
    has_unit = any(isinstance(x, e.FloatImm) and abs(x.value) == 1 for x in node.operands)
    return has_unit or isinstance(node, e.Select | e.InRange | e.Cast)


def _is_call(node: Expr, name: str) -> bool:
    return isinstance(node, e.Call) and node.name == name


def _is_fusable_product(node: Expr) -> bool:
    """A 16-bit product is always rounded."""
    return isinstance(node, e.Mul) and node.dtype.is_float and node.dtype.bits >= 32


def _pinned(node: Expr) -> Expr:
    if _is_fusable_product(node):
        return ops.call(ROUNDED_PRODUCT, *node.operands)
    for side in (1, 0) if isinstance(node, e.Add | e.Sub) else ():
        if _is_call(node.operands[side], ROUNDED_PRODUCT):
            return _multiply_add(node, side)
    return node


def _multiply_add(node: Expr, side: int) -> Expr:
    """A sum or a difference, fused with the product that is its operand on `side`."""
    (a, b), c = node.operands[side].operands, node.operands[1 - side]
    if isinstance(node, e.Sub):
        a, c = (ops.negative(a), c) if side else (a, ops.negative(c))
    return ops.call(MULTIPLY_ADD, a, b, c)


def _plain_product(node: Expr) -> Expr:
    return e.Mul(*node.operands) if _is_call(node, ROUNDED_PRODUCT) else node
