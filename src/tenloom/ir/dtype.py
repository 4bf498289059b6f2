"""Element types."""

from __future__ import annotations

import re
from functools import cache
from typing import Any

import numpy as np

from tenloom.errors import DefinitionError, diagnosis

MAX_LANES = 1024

_BITS = {
    "bool": 1,
    **{f"{kind}{bits}": bits for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{"float16": 16, "bfloat16": 16, "float32": 32, "float64": 64},
    **{"index": 64, "handle": 64},
}
_ALIASES = {"int": "int32", "uint": "uint32", "float": "float32", "uint1": "bool"}
_ALIASES["int1"] = "bool"  # As LLVM's intrinsics are given their flags.


class DType(str):
    """A scalar or vector type. It is its own name, so it compares with and passes as a string.

    `index` is the type of all index arithmetic: 64 bits, signed, and assumed never to overflow,
    which is what lets the compiler reason about it. Every other integer type is data, and wraps.
    """

    element: DType
    bits: int
    lanes: int
    is_bool: bool
    is_signed: bool
    is_unsigned: bool
    is_integer: bool
    is_float: bool
    is_half: bool  # float16 or bfloat16.
    limits: tuple[int, int]  # The least and the greatest value of an integer or bool type.

    def with_lanes(self, lanes: int) -> DType:
        if lanes == 1 or lanes == self.lanes:
            return self.element if lanes == 1 else self
        return _parse(f"{self.element}x{lanes}")

    @property
    def itemsize(self) -> int:
        """Bytes in memory. A bool takes one."""
        return (self.bits + 7) // 8 * self.lanes

    @property
    def type_code(self) -> int:
        """DLPack's number for this kind of type. As in TVM, a bool counts as unsigned."""
        usual = 2 if self.is_float else 0 if self.is_signed else 1
        return {"handle": 3, "bfloat16": 4}.get(self.element, usual)

    @property
    def numpy(self) -> np.dtype[Any]:
        """NumPy's type for one lane."""
        if self.element == "bfloat16":
            # It teaches NumPy this name, and can take ten times as long as NumPy to import.
            import ml_dtypes  # noqa: F401

            return np.dtype("bfloat16")
        return np.dtype({"index": "int64", "handle": "uintp"}.get(self.element, str(self.element)))

    @property
    def greatest_finite(self) -> float:
        """The highest value of a float type, short of infinity."""
        infinity = self.numpy.type(np.inf)
        return float(np.nextafter(infinity, self.numpy.type(0)))

    def holds(self, value: int) -> bool:
        least, greatest = self.limits
        return least <= value <= greatest

    def wrap(self, value: int) -> int:
        """`value` modulo the size of this integer type."""
        least = self.limits[0]
        return (value - least) % (1 << self.bits) + least

    def round(self, value: float) -> float:
        """The value of this float type that is nearest to `value`."""
        with np.errstate(over="ignore"):
            return float(self.numpy.type(value))

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (str(self),)


def as_dtype(spec: object) -> DType:
    """The type named by a string, a NumPy dtype or a NumPy scalar class."""
    if isinstance(spec, DType):
        return spec
    # An abstract class such as np.floating has no size, and is refused by its name.
    if isinstance(spec, np.dtype) or (isinstance(spec, type) and spec in np.sctypeDict.values()):
        return _parse(np.dtype(spec).name)
    return _parse(spec.__name__ if isinstance(spec, type) else str(spec))


@cache
def _parse(name: str) -> DType:
    vector = re.fullmatch(r"(.+)x([0-9]{1,9})", name)
    element, lanes = (vector[1], int(vector[2])) if vector else (name, 1)
    element = _ALIASES.get(element, element)
    if element not in _BITS or not 1 <= lanes <= MAX_LANES:
        raise DefinitionError(
            diagnosis(
                f"unknown dtype {name!r}",
                "Use bool, int8 to int64, uint8 to uint64, float16, bfloat16, float32 or float64,",
                f"or a vector of up to {MAX_LANES} of them, such as float32x4.",
            )
        )
    canonical = element if lanes == 1 else f"{element}x{lanes}"
    if canonical != name:
        return _parse(canonical)
    dtype = DType(name)
    dtype.element = dtype if lanes == 1 else _parse(element)
    dtype.bits, dtype.lanes = _BITS[element], lanes
    dtype.is_bool = element == "bool"
    dtype.is_signed = element.startswith("in")
    dtype.is_unsigned = element.startswith("uint")
    dtype.is_integer = dtype.is_signed or dtype.is_unsigned
    dtype.is_float = "float" in element
    dtype.is_half = dtype.is_float and dtype.bits == 16
    least = -(1 << dtype.bits - 1) if dtype.is_signed else 0
    dtype.limits = least, least + (1 << dtype.bits) - 1
    return dtype


BOOL = _parse("bool")
INDEX = _parse("index")
INT32 = _parse("int32")
INT64 = _parse("int64")
UINT32 = _parse("uint32")
UINT64 = _parse("uint64")
FLOAT32 = _parse("float32")
FLOAT64 = _parse("float64")
HANDLE = _parse("handle")
