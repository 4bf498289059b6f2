"""A program being drawn: its text, its arguments, and what a schedule needs to know of it."""

import math
import re
import zlib
from dataclasses import dataclass, field

import ml_dtypes  # noqa: F401  (It teaches NumPy the name "bfloat16".)
import numpy as np
from fuzz.loops import Nest

INTEGERS = ["int32", "int64", "int16", "int8", "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float32", "float64", "float16", "bfloat16"]
DTYPES = {"int32": 6, "float32": 8} | dict.fromkeys([*INTEGERS[1:], *FLOATS[1:], "bool"], 1)
SIZES = {3: 5, 0: 1, 1: 3, 2: 3, 4: 5, 5: 5, 6: 3, 7: 4, 8: 4, 11: 1, 13: 1, 16: 1, 17: 1, 33: 1}
MAX_ELEMENTS = 250
SMALL = 6  # No input is larger in magnitude, nor any value that was tamed.


@dataclass(frozen=True)
class Extent:
    """A size as it is written, and what it comes to in this case."""

    text: str
    value: int

    def __str__(self):
        return self.text


def fixed(value):
    return Extent(str(value), value)


def derived(formula, *extents):
    value = eval(formula.format(*(x.value for x in extents)))
    is_fixed = all(x.text.isdigit() for x in extents)
    return fixed(value) if is_fixed else Extent(f"({formula.format(*extents)})", value)


def volume(extents):
    return math.prod(max(x.value, 1) for x in extents)


def written(items):
    """The text of a tuple."""
    return f"({', '.join(map(str, items))}{',' * (len(items) == 1)})"


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[Extent, ...]
    dtype: str
    bound: float  # No element is larger in magnitude.

    def __str__(self):
        return self.name


@dataclass
class Program:
    """`given` has the inputs and variables by name. Later stages may read those in `readable`."""

    choices: object
    lines: list = field(default_factory=list)
    given: dict = field(default_factory=dict)
    inputs: list = field(default_factory=list)
    positions: dict = field(default_factory=dict)  # Inputs that index, and the most they may hold.
    readable: list = field(default_factory=list)
    tensors: dict = field(default_factory=dict)
    nests: dict[str, Nest] = field(default_factory=dict)

    def variable(self, name, dtype, value, maker="var"):
        if name not in self.given:
            self.given[name] = value
            self.lines.insert(0, f'{name} = te.{maker}("{name}", "{dtype}")')
        return name

    def size(self, name):
        own = self.choices["sizes"][name]
        value, dtype = own.pick("value", SIZES), own.pick("dtype", {"int32": 3, "int64": 1})
        return Extent(
            self.variable(name, dtype, value, own.pick("kind", ["var", "size_var"])), value
        )

    def shape(self, choices, rank):
        shape = []
        for dimension in range(rank):
            extent = self.extent(choices[dimension])
            shape.append(extent if volume([*shape, extent]) <= MAX_ELEMENTS else fixed(2))
        return shape

    def extent(self, choices):
        form = choices.pick("form", {"": 10, "{}": 7, "{} + 1": 1, "2 * {}": 1})
        if not form:
            return fixed(choices.pick("value", SIZES))
        size = self.size(choices.pick("size", "nmp"))
        return size if form == "{}" else derived(form, size)

    def placeholder(self, name, shape, dtype, bound):
        self.lines.append(f'{name} = te.placeholder({written(shape)}, "{dtype}", "{name}")')
        self.tensors[name] = Tensor(name, tuple(shape), dtype, bound)
        return self.tensors[name]

    def input(self, owner, shape, dtype, least=-SMALL, most=SMALL):
        """A new input of whole numbers, on which float arithmetic is exact in any order."""
        name = f"{owner.lower()}_{sum(x.name.startswith(owner.lower()) for x in self.inputs)}"
        if dtype == "bool":
            least, most = 0, 1
        elif dtype in INTEGERS:
            least, most = max(least, np.iinfo(dtype).min), min(most, np.iinfo(dtype).max)
        rng = np.random.default_rng(zlib.crc32(name.encode()))
        values = rng.integers(least, most + 1, [x.value for x in shape])
        self.given[name] = values.astype(dtype)
        self.inputs.append(self.placeholder(name, shape, dtype, max(-least, most)))
        self.readable.append(self.inputs[-1])
        return self.inputs[-1]

    @property
    def scalars(self):
        """The variables that no input's shape gives away."""
        extents = [x.text for tensor in self.inputs for x in tensor.shape]
        solved = {m[1] for x in extents if (m := re.fullmatch(r"\(?(?:2 \* )?(\w+)( \+ 1)?\)?", x))}
        return [name for name in self.given if name not in self.tensors and name not in solved]
