"""Sums of products. Each operator names the axes of its operands, and `contract` does the rest."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from tenloom.ir.dtype import as_dtype
from tenloom.ir.expr import Expr, IntImm
from tenloom.ir.numerics.promotion import common_type
from tenloom.tensor.axis import reduce_axis
from tenloom.tensor.compute import compute
from tenloom.tensor.tensor import Tensor
from tenloom.topi.dtypes import Accumulation, converted, product_type, total_type, working_type
from tenloom.topi.shapes import (
    as_axes,
    as_int,
    check_extents,
    check_tensors,
    described,
    one_each,
    refuse,
)

_TYPICAL_EXTENT = 128  # Stands for a symbolic one when orders of contraction are compared.


class Factor(NamedTuple):
    """A tensor with a label on each axis. Axes with one label run together."""

    tensor: Tensor
    labels: Sequence[str]


def _extents(
    operator: str, factors: Sequence[Factor], stretchy: Collection[str]
) -> dict[str, Expr]:
    """The extent of each label. Under a `stretchy` one, an axis of extent 1 broadcasts."""
    owners: dict[str, tuple[Tensor, int]] = {}
    for tensor, labels in factors:
        for axis, label in enumerate(labels):
            owner, position = owners.setdefault(label, (tensor, axis))
            if label in stretchy and owner.shape[position] == 1:
                owners[label] = tensor, axis
            elif label not in stretchy or tensor.shape[axis] != 1:
                check_extents(operator, owner, position, tensor, axis)
    return {label: tensor.shape[axis] for label, (tensor, axis) in owners.items()}


def contract(
    operator: str,
    factors: Sequence[Factor],
    result: Sequence[str],
    stretchy: Collection[str] = (),
    dtype: object = None,
) -> Any:
    """The product of the factors, summed over the labels that `result` lacks, as `dtype`."""
    sums = Accumulation.of([factor.tensor for factor in factors], dtype)
    extents = _extents(operator, factors, stretchy)
    summed = {x: reduce_axis((0, extent), x) for x, extent in extents.items() if x not in result}

    def body(*indices: Expr) -> Any:
        at = {**dict(zip(result, indices, strict=True)), **summed}
        terms = []
        for tensor, labels in factors:
            own = zip(labels, tensor.shape, strict=True)
            at_own = (0 if size == 1 and extents[x] != 1 else at[x] for x, size in own)
            terms.append(tensor(*at_own))
        return sums.total(terms, list(summed.values()))

    shape = [extents[label] for label in result]
    total = compute(shape, body, f"T_{operator}", operator, varargs_names=result)
    return converted(total, sums.result)


def matrix_product(
    operator: str, a: Tensor, b: Tensor, flip_a: bool, flip_b: bool, dtype: object = None
) -> Any:
    """NumPy's `matmul`, with the last two axes of either operand swapped first."""
    check_tensors(operator, a, b)
    batch = [f"b{n}" for n in range(max(a.ndim, b.ndim) - 2)]
    factors, result = [], list(batch)
    for tensor, own, k_is_first in (a, "i", flip_a), (b, "j", not flip_b):
        if not tensor.ndim:
            refuse(f"{operator} needs vectors or matrices, but got {described(tensor)}")
        matrix = ["k"] if tensor.ndim == 1 else ["k", own] if k_is_first else [own, "k"]
        factors.append(Factor(tensor, [*batch, *matrix][-tensor.ndim :]))
        result += [own] * (tensor.ndim > 1)
    return contract(operator, factors, result, batch, dtype)


def matmul(
    a: Tensor, b: Tensor, transp_a: bool = False, transp_b: bool = False, out_dtype: object = None
) -> Any:
    """The matrix product. As in NumPy, leading axes broadcast, and an operand may be a vector."""
    return matrix_product("matmul", a, b, transp_a, transp_b, out_dtype)


def tensordot(a: Tensor, b: Tensor, axes: Any = 2, out_dtype: object = None) -> Any:
    """The sum of products over a pair of lists of axes, or over so many last and first ones."""
    check_tensors("tensordot", a, b)
    if not np.iterable(axes):
        count = as_int(axes, "the axes of tensordot", least=0)
        axes = range(-count, 0), range(count)
    pairs = zip(one_each(axes, 2, "the axes of tensordot"), (a, b), strict=True)
    left, right = (as_axes(*pair) for pair in pairs)
    if len(left) != len(right):
        refuse(f"tensordot pairs the axes {left} of '{a.name}' with {right} of '{b.name}'")
    factors = [
        Factor(x, [f"k{summed.index(n)}" if n in summed else f"{own}{n}" for n in range(x.ndim)])
        for x, summed, own in ((a, left, "i"), (b, right, "j"))
    ]
    result = [label for factor in factors for label in factor.labels if label[0] != "k"]
    return contract("tensordot", factors, result, dtype=out_dtype)


def einsum(subscripts: str, *operand: Tensor, out_dtype: object = None) -> Any:
    """NumPy's `einsum`. Operands are contracted two at a time, the cheapest pair first."""
    check_tensors("einsum", *operand)
    factors, result = _parsed(subscripts, operand)
    extents = _extents("einsum", factors, [x for factor in factors for x in factor.labels])
    own = product_type(*operand)
    if not operand[1:]:
        own = total_type(own) if len(result) < len(extents) else operand[0].dtype
    dtype = as_dtype(out_dtype or own)
    between = working_type(common_type(own, dtype))

    def labels_of(group: Collection[int]) -> list[str]:
        return list(dict.fromkeys(label for n in group for label in factors[n].labels))

    def needed(group: Collection[int]) -> list[str]:
        outside = [*result, *labels_of([n for n in range(len(factors)) if n not in group])]
        return [label for label in labels_of(group) if label in outside]

    def cost(group: Collection[int]) -> int:
        sizes = [extents[label] for label in labels_of(group)]
        return math.prod(x.value if isinstance(x, IntImm) else _TYPICAL_EXTENT for x in sizes)

    def joined(group: Collection[int], labels: Sequence[str], dtype: object = between) -> Factor:
        return Factor(
            contract("einsum", [factors[n] for n in group], labels, extents, dtype), labels
        )

    for n in range(len(factors)):
        if len(factors) > 1 and needed([n]) != labels_of([n]):
            factors[n] = joined([n], needed([n]))
    while len(factors) > 2:
        pair = min(combinations(range(len(factors)), 2), key=cost)
        factors[pair[0]] = joined(pair, needed(pair))
        del factors[pair[1]]
    return joined(range(len(factors)), result, dtype).tensor


def _parsed(subscripts: str, tensors: Sequence[Tensor]) -> tuple[list[Factor], list[str]]:
    """The labelled operands and the result's labels. The axes under `...` are b0, b1 and so on."""
    text = str(subscripts).replace(" ", "")
    inputs, arrow, output = text.partition("->")
    terms = inputs.split(",")
    if not all(re.fullmatch(r"[a-zA-Z]*(\.\.\.[a-zA-Z]*)?", term) for term in [*terms, output]):
        refuse(f"cannot read the subscripts {subscripts!r}", "Write them as in 'ik,kj->ij'.")
    if len(terms) != len(tensors):
        refuse(f"{subscripts!r} has {len(terms)} operands, but einsum was given {len(tensors)}")
    spare = [x.ndim - len(term.replace("...", "")) for term, x in zip(terms, tensors, strict=True)]
    batch = [f"b{n}" for n in range(max(spare))]

    def expanded(term: str, count: int) -> list[str]:
        before, _, after = term.partition("...")
        return [*before, *batch[len(batch) - count :], *after]

    factors = []
    for term, tensor, count in zip(terms, tensors, spare, strict=True):
        if count < 0 or (count and "..." not in term):
            refuse(f"the subscripts {term!r} do not fit {described(tensor)}")
        factors.append(Factor(tensor, expanded(term, count)))
        _extents("einsum", factors[-1:], ())  # Nothing broadcasts along a diagonal.
    uses = Counter(filter(str.isalpha, inputs))
    if not arrow:
        output = "..." + "".join(sorted(label for label in uses if uses[label] == 1))
    if batch and "..." not in output:
        refuse(f"the result of {subscripts!r} needs '...' for the axes that it stands for")
    for label in filter(str.isalpha, output):
        if label not in uses or output.count(label) > 1:
            refuse(f"the result of {subscripts!r} must name '{label}' once, and so must an operand")
    return factors, expanded(output, len(batch))
