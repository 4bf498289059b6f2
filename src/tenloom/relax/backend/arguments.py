"""Checking the arguments of a graph, where native code does not take them as they are."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tenloom.errors import ArgumentError, diagnosis
from tenloom.ir.dtype import DType, as_dtype
from tenloom.ir.expr import Var
from tenloom.relax.backend.memories import HostMemory
from tenloom.relax.backend.program import Program, Value, flattened, prototype
from tenloom.runtime import ndarray
from tenloom.runtime.signature import Signature, checked_scalar
from tenloom.target.kinds import CPU


class Parameters:
    """What a program demands of its flat arguments. Errors call them by their `labels`."""

    def __init__(
        self, program: Program, memory: HostMemory, labels: Sequence[str] | None = None
    ) -> None:
        self._program, self._memory = program, memory
        self._labels = labels or [
            f"argument {position} ('{value.name}') of '{program.name}'"
            for position, param in enumerate(program.params, 1)
            for value in flattened(param)
        ]
        self._takers = list(map(self._taker, program.inputs))
        self._signature = Signature(prototype(program.name, program.inputs), self._labels)

    def _taker(self, param: Value) -> Callable[[Any, str], Any]:
        if param.dtype is None:
            return _shape_argument
        return (
            self._memory.argument if param.shape else partial(self._number, as_dtype(param.dtype))
        )

    def _number(self, dtype: DType, value: Any, label: str) -> Any:
        """A tensor with no axes, for which a Python number may stand."""
        if type(value) in (bool, int, float):
            value = np.array(checked_scalar(Var("number", dtype), value, label), dtype.numpy)
        if isinstance(value, np.generic | np.ndarray) and self._memory.device.device_type != CPU:
            value = ndarray.array(value, self._memory.device) if value.ndim == 0 else value
        return self._memory.argument(value, label)

    def arrays(self, args: Sequence[Any]) -> list[Any]:
        """Each argument as a dense array. A shape is one with a last axis that is empty."""
        if len(args) != len(self._takers):
            raise _miscount(f"'{self._program.name}'", self._program.inputs, len(args))
        return list(map(operator.call, self._takers, args, self._labels))

    def sizes(self, arrays: Sequence[Any]) -> dict[Var, int]:
        """The sizes that `arrays` settle, oldest variable first, if their types and shapes fit."""
        types = [
            (self._memory.numpy_type(x), x.shape) if param.dtype else (x.dtype, x.shape[:-1])
            for param, x in zip(self._program.inputs, arrays, strict=True)
        ]
        sizes = self._signature.sizes_for(types)
        return {var: int(sizes[var]) for var in self._signature.function.sizes}


def leaves(program: Program, args: Sequence[Any], named: Mapping[str, Any]) -> tuple[Any, ...]:
    """The flat arguments of a call that has keywords or tuples."""
    role, keywords = f"'{program.name}'", program.keywords
    for name in named:
        if name not in keywords[len(args) :]:
            why = "twice" if name in keywords else f"but takes only {', '.join(keywords) or 'none'}"
            raise ArgumentError(diagnosis(f"{role} got the argument '{name}' {why}"))
    if named and (missing := [x for x in keywords[len(args) :] if x not in named]):
        raise ArgumentError(diagnosis(f"{role} lacks the argument '{missing[0]}'"))

    def within(nest: Sequence[Any], given: Any, owner: str) -> Iterator[Any]:
        if not isinstance(given, list | tuple):
            raise _miscount(owner, nest, f"a {type(given).__name__}")
        if len(given) != len(nest):
            raise _miscount(owner, nest, len(given))
        for item, arg in zip(nest, given, strict=True):
            yield from [arg] if isinstance(item, Value) else within(item, arg, f"a tuple of {role}")

    rest = [named[name] for name in keywords[len(args) :] if name in named]
    return tuple(within(program.params, [*args, *rest], role))


def _miscount(role: str, nest: Sequence[Any], got: object) -> ArgumentError:
    names = ", ".join(value.name for value in flattened(nest))
    count = f"{len(nest)} argument{'s' * (len(nest) != 1)}"
    return ArgumentError(diagnosis(f"{role} takes {count} ({names}), but got {got}"))


def _shape_argument(value: Any, label: str) -> Any:
    try:
        return np.empty((*map(operator.index, value), 0), bool)
    except (TypeError, ValueError):
        what = f"{label} must be a tuple of integers that are not negative, but got {value!r}"
        raise ArgumentError(diagnosis(what)) from None
