"""A random model while it is written: its values, and their shapes in each of three calls."""

import math
from typing import NamedTuple

import numpy as np

# Each named size in the example, and in two other calls.
SIZES = {"n": (2, 3, 1), "length": (50, 131, 1), "height": (14, 9, 20), "width": (18, 23, 7)}
LAYOUTS = {"n length c": 4, "n c height width": 5, "length c": 1.5, "n c 4 height width": 0.5}
WIDTHS = [64, 8, 16, 24, 30, 32, 48, 67, 96, 128, 200, 256, 384]
MOST_ELEMENTS = 600_000


class Value(NamedTuple):
    name: str
    shapes: list

    def __str__(self):
        return self.name

    @property
    def shape(self):
        """A symbolic extent is None."""
        return [x[0] if len(set(x)) == 1 else None for x in zip(*self.shapes, strict=True)]

    def shapes_but(self, *axes):
        axes = [axis % len(self.shape) for axis in axes]
        return [[None if n in axes else x for n, x in enumerate(own)] for own in self.shapes]

    def broadcasts_with(self, other):
        extents = (reversed(list(zip(*x.shapes, strict=True))) for x in (self, other))
        return all(x == y or {1} in (set(x), set(y)) for x, y in zip(*extents, strict=False))


class Draft:
    """A subclass gives the `steps` for a rank, and can `run` a line on the inputs of every call.

    A step gives the text of a value. It need not fit its operand: one that raises is left out.
    """

    def __init__(self, choices):
        self.rng, self.lines, self.weights = np.random.default_rng(0), [], {}
        self.scopes, self.declared = [{}, {}, {}], {}
        layout = choices.pick("layout", LAYOUTS).split()
        free = [x for x in SIZES if choices["symbolic"].chance(x, 0.5)]
        fixed = {x: choices["fixed"].pick(x, sizes) for x, sizes in SIZES.items()}
        channels = [*WIDTHS, 256, 384, 512] if layout[-1] == "c" else [3, *WIDTHS[:-3]]
        for n in range(choices.pick("inputs", [1, 1, 2])):
            fixed |= {"4": 4, "c": choices["channels"].pick(n, channels)}
            self.declared[f"x{n}"] = [x if x in free else fixed[x] for x in layout]
            for call, scope in enumerate(self.scopes):
                shape = [SIZES[x][call] if x in free else fixed[x] for x in layout]
                scope[f"x{n}"] = self.rng.standard_normal(shape, "float32")
        self.calls = [[x.copy() for x in scope.values()] for scope in self.scopes]
        self.values = [self._value(name) for name in self.declared]
        for n in range(choices.pick("steps", [14, 5, 9])):
            self._add_step(f"v{n}_", choices[n])
        *others, last = self.values
        self.results = [*(x for x in others if choices["results"].chance(x.name, 0.07)), last]

    def _value(self, name):
        return Value(name, [tuple(scope[name].shape) for scope in self.scopes])

    def _add_step(self, label, choices):
        lines, values, self.label = list(self.lines), list(self.values), label
        x = self.operand(choices, bool) if choices.chance("forks", 0.2) else self.values[-1]
        steps = self.steps(len(x.shape))
        name = choices.pick("kind", {"none": 0} | {k.__name__: n for k, n in steps.items()})
        try:
            (step,) = (k for k in steps if k.__name__ == name)
            self.let(step(self, x, choices[name]))
        except Exception:
            self.lines, self.values = lines, values

    def constant(self, values):
        self.weights[name := f"w{len(self.weights)}"] = np.asarray(values)
        return name

    def weight(self, *shape, terms=1, least=None):
        """Sums of so many `terms` of it keep their size."""
        values = self.rng.standard_normal(shape, "float32") / math.sqrt(terms)
        return self.constant(values if least is None else np.abs(values) + least)

    def do(self, line):
        self.run(line)
        self.lines.append(line)

    def temporary(self, text):
        """The name of a value that later steps do not use."""
        name = f"{self.label}{sum(x.startswith(self.label) for x in self.lines)}"
        self.do(f"{name} = {text}")
        return name

    def let(self, text):
        value = self._value(self.temporary(text))
        if not all(len(x) > 1 and 0 < math.prod(x) <= MOST_ELEMENTS for x in value.shapes):
            raise ValueError("no step can use this value")
        self.values.append(value)
        return value

    def operand(self, choices, fits):
        return choices.pick("value", [x for x in reversed(self.values) if fits(x)])

    def partner(self, x, choices):
        return self.operand(choices, lambda y: y is not x and y.broadcasts_with(x))


def broadcast_shape(x, choices):
    return [n if n and choices.chance(axis, 0.4) else 1 for axis, n in enumerate(x.shape)]


def divisors(number):
    return [d for d in range(1, number + 1) if number % d == 0][:5]


def axis_of(x, choices, name="axis"):
    return choices.pick(name, range(len(x.shape) - 1, -1, -1))
