"""The constants of a built module, of which equal ones are kept once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tenloom.auto.building.packing import Packing, laid_out
from tenloom.relax.expr import Constant
from tenloom.runtime.ndarray import NDArray

_SAMPLES = 64  # The elements that tell most constants apart, so that few are compared whole.


class Constants:
    """It numbers constants, each as it is or in a packing, and iterates over them in that order."""

    def __init__(self) -> None:
        self._kept: list[tuple[Constant, Packing | None]] = []
        self._numbers: dict[tuple[Constant, Packing | None], int] = {}
        self._alike: dict[object, list[int]] = defaultdict(list)

    def number(self, constant: Constant, packing: Packing | None) -> int:
        """The number of the first constant that has the same bits and the same packing."""
        key = constant, packing
        if key not in self._numbers:
            bits = _bits(constant)
            sample = bits.flat[:: bits.size // _SAMPLES + 1].tobytes()
            alike = self._alike[constant.data.dtype, bits.shape, packing, sample]
            equal = (n for n in alike if np.array_equal(bits, _bits(self._kept[n][0])))
            number = self._numbers[key] = next(equal, len(self._kept))
            if number == len(self._kept):
                alike.append(number)
                self._kept.append(key)
        return self._numbers[key]

    def __iter__(self) -> Iterator[tuple[Constant, Packing | None]]:
        return iter(self._kept)


def shared(arrays: Sequence[NDArray], older: Iterable[NDArray]) -> list[NDArray]:
    """`arrays`, with one of the `older` in place of each that has its bits."""
    table, kept = Constants(), dict[int, NDArray]()
    for array in dict.fromkeys(older):
        kept.setdefault(table.number(Constant.borrowed(array.memory, ""), None), array)
    numbers = [table.number(Constant.borrowed(x.memory, ""), None) for x in arrays]
    if kept.keys().isdisjoint(numbers):
        return list(arrays)
    # The others are copied, so that the block in which they all lay can be freed.
    return [
        kept[n] if n in kept else NDArray(laid_out([(x.memory, None)])[0], x.dtype)
        for n, x in zip(numbers, arrays, strict=True)
    ]


def _bits(constant: Constant) -> Any:
    """As floats, the two zeros would be equal, and a NaN would differ from itself."""
    array = constant.data.memory
    return array.view(f"u{array.itemsize}")
