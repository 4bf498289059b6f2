"""The option `symbolic`: which lengths and integers a kernel learns only when it runs."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from tenloom.errors import ArgumentError, diagnosis
from tenloom.ir.expr import Var

_FORMS = "Write True, an axis such as 0, a list of axes, {0: 'batch'}, or ('m', None) to name each."


class Marks:
    """An axis is marked with its variable's name, or with True if that is left to the call."""

    def __init__(self, symbolic: Any, function: str, parameters: Collection[str]) -> None:
        self._marks_all = symbolic is True
        if isinstance(symbolic, bool | None):
            symbolic = {}
        elif isinstance(symbolic, str | list | tuple | set):
            names = [symbolic] if isinstance(symbolic, str) else symbolic
            symbolic = {str(name): True for name in names}
        if not isinstance(symbolic, Mapping):
            advice = "Write True, or mark axes by argument: {'A': ('m', 'k'), 'B': {0: 'k'}}."
            raise ArgumentError(diagnosis(f"symbolic cannot be {symbolic!r}", advice))
        by_position: dict[Any, str] = dict(enumerate(parameters))
        symbolic = {by_position.get(name, name): mark for name, mark in symbolic.items()}
        for name in symbolic:
            if name not in parameters:
                what = f"symbolic names {name!r}, which is no parameter of '{function}'"
                raise ArgumentError(diagnosis(what, f"It has {', '.join(parameters) or 'none'}."))
        self._axes = {name: _parsed(name, mark) for name, mark in symbolic.items()}

    def is_variable(self, parameter: str) -> bool:
        """Whether an integer that is passed for `parameter` is left to run time."""
        return self._axes.get(parameter) is True

    def of_axes(self, parameter: str, shape: tuple[int, ...]) -> dict[int, str | bool]:
        """The mark of each symbolic axis, by its position."""
        axes = self._axes.get(parameter, self._marks_all or {})
        if axes is True:
            # Only a constant 1 broadcasts.
            return {axis: True for axis, length in enumerate(shape) if length != 1}
        for axis in axes:
            if not -len(shape) <= axis < len(shape):
                what = f"symbolic marks axis {axis} of '{parameter}', which has shape {shape}"
                raise ArgumentError(diagnosis(what))
        return {axis % len(shape): mark for axis, mark in axes.items() if mark}


def _parsed(parameter: str, mark: Any) -> Any:
    """True for every axis, or else a dict from axes to marks."""
    if isinstance(mark, bool | None):
        return mark or {}
    axes = [mark] if isinstance(mark, int | str) else mark
    if isinstance(axes, list | tuple):
        are_numbers = all(type(x) is int for x in axes)
        axes = dict.fromkeys(axes, True) if are_numbers else dict(enumerate(axes))
    if isinstance(axes, Mapping):
        axes = {axis: x.name if isinstance(x, Var) else x for axis, x in axes.items()}
    if not isinstance(axes, Mapping) or not all(
        type(axis) is int and isinstance(name, str | bool | None) for axis, name in axes.items()
    ):
        raise ArgumentError(diagnosis(f"symbolic cannot mark '{parameter}' with {mark!r}", _FORMS))
    return dict(axes)
