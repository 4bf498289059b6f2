"""Narrow weights: how they are made and stored, and the definitions that read them back.

The arrays are in the order in which a product's register tiles read them:

    codes[batch..., column // width, step, column % width * terms + term]
    scales[batch..., column // width, group, column % width]

A step is `terms` neighbours along the sum. In 4 bits, a byte holds a step and the one after it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from tenloom.auto.building.kernels import build_kernels
from tenloom.ir.dtype import FLOAT32, as_dtype
from tenloom.ir.expr import Expr
from tenloom.ir.index import as_index
from tenloom.lowering.defined_function import DefinedFunction
from tenloom.relax.expr import Constant
from tenloom.relax.kernels.definitions import kernel_definition
from tenloom.relax.precision.formats import Format
from tenloom.target import Target
from tenloom.tensor.axis import var
from tenloom.tensor.compute import compute
from tenloom.tensor.tensor import Tensor, placeholder
from tenloom.topi.quantized.groups import Grouping, fitted
from tenloom.topi.shapes import ravel

_CHUNK = 1 << 18  # Elements that are fitted at a time, so that their scratch stays in the cache.


def narrowed(array: Any, batch: int, form: Format, name: str) -> list[Constant]:
    """The codes and any scales of an array of `(batch..., column, tap..., term)`."""
    *outer, depth = array.shape
    grouping = form.grouping
    if tail := grouping.count * grouping.size - depth:
        array = np.pad(array, [*[(0, 0)] * len(outer), (0, tail)])
    rows = (*outer[: batch + 1], -1)
    if form.bits == 16:
        values = np.asarray(array, as_dtype("bfloat16").numpy, order="C")
        return [Constant.borrowed(_in_panels(values.reshape(rows), form.width, form.terms), name)]
    codes, scales = _fit(np.asarray(array, np.float32, order="C"), form)
    codes = codes.view(np.uint8).reshape(rows)
    codes += form.zero
    if form.bits == 4:
        pairs = codes.view(f"u{form.terms}")
        codes = (pairs[..., 0::2] | pairs[..., 1::2] << 4).view(np.uint8)
    codes = _in_panels(codes if form.zero else codes.view(np.int8), form.width, form.terms)
    scales = _in_panels(scales.reshape(rows), form.width, 1)
    return [Constant.borrowed(codes, name), Constant.borrowed(scales, f"{name}_scales")]


def _in_panels(rows: Any, width: int, terms: int) -> Any:
    words = rows.view(f"u{rows.itemsize * terms}")
    *batch, columns, steps = words.shape
    if tail := -columns % width:
        words = np.pad(words, [*[(0, 0)] * len(batch), (0, tail), (0, 0)])
    panels = words.reshape(*batch, -1, width, steps).swapaxes(-1, -2)
    return np.ascontiguousarray(panels).view(rows.dtype)


def _fit(array: Any, form: Format) -> tuple[Any, Any]:
    size = form.grouping.size
    groups, kernel = array.reshape(-1, size), _fitter(size, form.grouping.rotation, form.bits)
    codes = np.empty(groups.shape, np.int8)
    scales = np.empty(len(groups), as_dtype("bfloat16").numpy)
    for start in range(0, len(groups), _CHUNK // size):
        kernel(*(x[start : start + _CHUNK // size] for x in (groups, codes, scales)))
    return codes, scales


@cache
def _fitter(size: int, rotation: int, bits: int) -> Any:
    """A kernel for this machine, which serves any number of groups."""
    groups = placeholder((var("groups", "int64"), size), FLOAT32, "weights")
    results = fitted(Grouping(size, size, rotation).rotated(groups), bits)
    function = DefinedFunction(kernel_definition([groups], results), name="fit_weights")
    return build_kernels([function], Target("llvm"))[0].module


@dataclass(frozen=True, eq=False)
class Weights:
    """The `tensors` that `narrowed` gives, for an array of that `shape`."""

    tensors: Sequence[Tensor]
    shape: Sequence[int]
    batch: int
    form: Format

    def codes(self) -> Any:
        """A tensor of the product's type, with an axis of groups and one within a group last."""
        form, stored = self.form, self.tensors[0]
        together = form.terms * max(1, 8 // form.bits)

        def element(*at: Expr) -> Expr:
            *group, k = map(as_index, at)
            batch, column, number = self._place(group)
            step = number * (form.grouping.size // together) + k // together
            lane = column % form.width * form.terms + k % form.terms
            code = stored(*batch, column // form.width, step, lane)
            if form.bits == 4:
                code = (code >> (k // form.terms % 2 * 4).astype(code.dtype)) & 15
            code = code.astype(form.right)
            return code - form.zero if form.zero and not form.activations.zero else code

        shape = *self.shape[:-1], form.grouping.count, form.grouping.size
        return compute(shape, element, stored.name)

    def scale(self, *group: Expr) -> Expr:
        """Of the codes that have these indices before their last."""
        batch, column, number = self._place([*map(as_index, group)])
        width = self.form.width
        return self.tensors[1](*batch, column // width, number, column % width).astype(FLOAT32)

    def _place(self, group: Sequence[Expr]) -> tuple[Sequence[Expr], Expr, Expr]:
        extents = *self.shape[self.batch + 1 : -1], self.form.grouping.count
        return group[: self.batch], group[self.batch], ravel(group[self.batch + 1 :], extents)
