"""Narrowing an array of weights, and the definitions that read it back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from tenloom.auto.building.kernels import build_kernels
from tenloom.ir import ops
from tenloom.ir.dtype import FLOAT32, INT32, as_dtype
from tenloom.ir.expr import ZERO, Expr
from tenloom.lowering.defined_function import DefinedFunction
from tenloom.relax.expr import Constant
from tenloom.relax.kernels.definitions import kernel_definition
from tenloom.relax.precision.formats import Format
from tenloom.relax.precision.panels import Panels
from tenloom.target import Target
from tenloom.tensor.axis import var
from tenloom.tensor.compute import compute
from tenloom.tensor.tensor import Tensor, placeholder
from tenloom.topi.quantized.fitting import BYTE_ZERO, fitted, scale_of, zero_of
from tenloom.topi.quantized.groups import Grouping
from tenloom.topi.shapes import ravel

_CHUNK = 1 << 18  # Elements that are fitted at a time, so that their scratch stays in the cache.


def narrowed(array: Any, batch: int, form: Format, name: str) -> list[Constant]:
    """The codes and any scales of an array of `(batch..., column, tap..., term)`, in panels."""
    *outer, depth = array.shape
    if tail := form.grouping.count * form.grouping.size - depth:
        array = np.pad(array, [*[(0, 0)] * len(outer), (0, tail)])
    rows = (*outer[: batch + 1], -1)
    if form.bits == 16:
        values = np.asarray(array, as_dtype("bfloat16").numpy, order="C")
        return [Constant.borrowed(form.panels.packed(values.reshape(rows)), name)]
    codes, scales = _fit(np.asarray(array, np.float32, order="C"), form)
    if form.bits == 8 and not form.activations.is_summed:
        codes = (codes ^ BYTE_ZERO).view(np.int8)
    return [
        Constant.borrowed(form.panels.packed(codes.reshape(rows)), name),
        Constant.borrowed(Panels(form.width).packed(scales.reshape(rows)), f"{name}_scales"),
    ]


def _fit(array: Any, form: Format) -> tuple[Any, Any]:
    size = form.grouping.size
    groups, kernel = array.reshape(-1, size), _fitter(size, form.grouping.rotation, form.bits)
    codes = np.empty(groups.shape, np.uint8)
    scales = np.empty(len(groups), np.uint16)
    step = max(1, _CHUNK // size)
    for start in range(0, len(groups), step):
        kernel(*(x[start : start + step] for x in (groups, codes, scales)))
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

        def element(*at: Expr) -> Expr:
            first = self._number(at[:-1]) * (form.grouping.size // form.panels.step)
            return form.panels.read(stored, at[: self.batch + 1], first, at[-1]).astype(form.right)

        shape = *self.shape[:-1], form.grouping.count, form.grouping.size
        return compute(shape, element, stored.name)

    def scale(self, *group: Expr) -> Expr:
        """Of the codes that have these indices before their last."""
        return scale_of(self._grid(group), self.form.bits)

    def zero(self, *group: Expr) -> Expr:
        """The code of zero, as an int32."""
        is_offset = self.form.activations.is_summed
        return zero_of(self._grid(group), self.form.bits) if is_offset else ops.const(0, INT32)

    def _grid(self, group: Sequence[Expr]) -> Expr:
        row, number = group[: self.batch + 1], self._number(group)
        return Panels(self.form.width).read(self.tensors[1], row, number, ZERO)

    def _number(self, group: Sequence[Expr]) -> Any:
        """Of a group, among those of its column."""
        extents = *self.shape[self.batch + 1 : -1], self.form.grouping.count
        return ravel(group[self.batch + 1 :], extents)
