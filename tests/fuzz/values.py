"""Random expressions for the body of one stage. Every read is in range, and every float exact."""

from dataclasses import dataclass

from fuzz.loops import Nest, root
from fuzz.program import DTYPES, FLOATS, INTEGERS, SMALL, Extent, Tensor, volume, written

# Each float type holds every whole number up to this.
EXACT = {"float32": 2**24, "float64": 2**30, "float16": 2**11, "bfloat16": 2**8}
UNBOUNDED = float("inf")
NARROW_SUM = "narrow_sum = te.comm_reducer(lambda x, y: x + y, lambda t: tir.const(0, t))"


@dataclass(frozen=True)
class Axis:
    """A variable that stays from 0 up to `extent`."""

    name: str
    extent: Extent

    def __str__(self):
        return self.name


@dataclass(frozen=True)
class Value:
    text: str
    dtype: str
    bound: float

    def __str__(self):
        return self.text


def constant(number, dtype):
    number = number % 2 if dtype == "bool" else abs(number) if dtype[0] == "u" else number
    return Value(f'tir.const({number}, "{dtype}")', dtype, abs(number))


def tamed(value):
    """A small value of the same type that still depends on `value`."""
    if value.bound <= SMALL:
        return value
    text = value.text
    if value.dtype in FLOATS and value.bound == UNBOUNDED:
        text = f"te.min(te.max({text}, {constant(-99, value.dtype)}), {constant(99, value.dtype)})"
    text = text if value.dtype == "int32" else f'{text}.astype("int32")'
    return cast(Value(f"({text} % {SMALL + 1})", "int32", SMALL), value.dtype)


def cast(value, dtype):
    if value.dtype == dtype:
        return value
    if dtype in FLOATS and value.bound > EXACT[dtype]:
        value = tamed(value)
    if value.dtype in FLOATS and dtype in INTEGERS:
        # Only integers wrap: a float that does not fit has no defined conversion.
        value = tamed(value) if value.bound == UNBOUNDED else value
        if dtype != "int32":
            value = cast(value, "int32")
    wraps = dtype[0] == "u" and value.dtype[0] != "u"
    bound = 1 if dtype == "bool" else UNBOUNDED if wraps else value.bound
    return Value(f'{value}.astype("{dtype}")', dtype, bound)


def combined(choices, a, b):
    dtype = a.dtype
    forms = {"({} + {})": 6, "({} * {})": 4, "te.max({}, {})": 1, "te.min({}, {})": 1}
    if dtype != "bool":
        forms["({} - {})"] = 2
    if dtype not in FLOATS:
        forms |= {"({} ^ {})": 1, "({} | {})": 0.3}
    if dtype in INTEGERS:
        forms |= {"({} // {})": 0.5, "({} % {})": 0.5}
    form = choices.pick("operation", forms)

    def bound():
        return max(a.bound, 1) * max(b.bound, 1) if "*" in form else a.bound + b.bound

    if dtype in FLOATS and bound() > EXACT[dtype]:
        a, b = tamed(a), tamed(b)
    return Value(form.format(a, b), dtype, bound() if dtype in FLOATS else UNBOUNDED)


def selected(condition, a, b):
    return Value(f"te.if_then_else({condition}, {a}, {b})", a.dtype, max(a.bound, b.bound))


class Body:
    """`reads` says of each tensor where it is read: in a "value", a "bound" or the "init"."""

    def __init__(self, program, name):
        self.program, self.name = program, name
        self.axes, self.reads, self.role = [], {}, "value"

    def element(self, tensor, indices, guards=()):
        self.reads.setdefault(tensor.name, set()).add(self.role)
        value = Value(f"{tensor}[{', '.join(indices) or '()'}]", tensor.dtype, tensor.bound)
        if not guards:
            return value
        return selected(f"te.all({', '.join(guards)})", value, constant(1, tensor.dtype))

    def value(self, choices, dtype, depth, seed=None):
        """An expression of type `dtype`, with the value `seed` in it if that is given."""
        kinds = {"leaf": 2, "binary": 5, "select": 1} if depth else ["leaf"]
        kind = choices.pick("kind", kinds)
        if kind == "leaf":
            return cast(seed or self._leaf(choices, dtype), dtype)
        a = self.value(choices["a"], dtype, depth - 1, seed)
        b = self.value(choices["b"], dtype, depth - 1)
        if kind == "binary":
            return combined(choices, a, b)
        return selected(self.condition(choices["if"]), a, b)

    def _leaf(self, choices, dtype):
        match choices.pick("leaf", {"constant": 1, "read": 7, "position": 1, "scalar": 0.7}):
            case "read":
                return self.read(choices["read"], dtype)
            case "position" if self.axes:
                axis = choices.pick("axis", self.axes)
                return Value(f'{axis}.astype("int32")', "int32", axis.extent.value)
            case "scalar":
                name = self.program.variable(f"x_{dtype}", dtype, True if dtype == "bool" else 3)
                return Value(name, dtype, 3)
        # A constant bool would fold away what it is combined with, reads and all.
        if dtype == "bool":
            return self.read(choices["read"], dtype)
        return constant(choices.pick("number", [2, 0, 1, -1, 3, -4]), dtype)

    def condition(self, choices):
        kind = choices.pick(
            "kind", {"position": 4, "data": 2, "both": 1} if self.axes else ["data"]
        )
        if kind == "both":
            a, b = self.condition(choices["a"]), self.condition(choices["b"])
            return f"te.{choices.pick('joined', ['all', 'any'])}({a}, {b})"
        order = choices.pick("order", ["<", ">=", "<=", ">", "==", "!="])
        if kind == "data":
            value = self.read(choices["read"], "int32")
            return f"{value} {order} {constant(1, value.dtype)}"
        a, b = choices.pick("a", self.axes), choices.pick("b", self.axes)
        left = choices.pick("left", ["{0}", "{0} % 2", "{0} + {1}", "{0} // 2", "2 * {0}"])
        right = choices.pick("right", ["1", "2", "0", "{1}", "{0.extent} - 2"])
        return f"{left} {order} {right}".format(a, b)

    def read(self, choices, dtype):
        """An element of an earlier tensor, or of a new input."""
        if self.program.readable and not choices.chance("is new", 0.35):
            return self.read_of(choices, choices.pick("tensor", self.program.readable))
        axes = choices.shuffled("order", self.axes)[: choices.pick("rank", [1, 2, 2, 3, 0])]
        shape = [axis.extent for axis in axes]
        dtype = choices.pick("dtype", DTYPES) if choices.chance("converts", 0.2) else dtype
        return self.element(self.program.input(self.name, shape, dtype), [x.name for x in axes])

    def read_of(self, choices, tensor):
        guards = []
        indices = [self.index(choices[n], size, guards) for n, size in enumerate(tensor.shape)]
        return self.element(tensor, indices, guards)

    def index(self, choices, size, guards):
        """An index below `size`, provided that what this adds to `guards` holds."""
        alike = [axis for axis in self.axes if axis.extent == size]
        if alike and not choices.chance("is odd", 0.35):
            axis = choices.pick("axis", alike)
            return choices.pick("direction", {"{0}": 4, "{1} - 1 - {0}": 1}).format(axis, size)
        position = "shift"
        if self.axes:
            a, b = choices.pick("axis", self.axes), choices.pick("other", self.axes)
            forms = ["{0}", "{0} + 1", "{0} - 1", "{0} + {1}", "{0} - {1}", "2 * {0}", "{0} // 2"]
            forms += ["{0} * {0}", "3 - {0}", "{0} + shift"]
            position = choices.pick("form", forms).format(a, b)
        elif size.value:
            return choices.pick("end", ["0", f"{size} - 1"])
        if "shift" in position:
            self.program.variable("shift", "int32", -2)
        ways = {"guard": 3, "clamp": 3, "wrap": 2, "gather": 1} if size.value else ["guard"]
        match choices.pick("fit", ways):
            case "clamp":
                return f"te.max(te.min({position}, {size} - 1), 0)"
            case "wrap":
                return f"({position}) % {size}"
            case "gather":
                return self.loaded(choices["gather"], 0, size, -1)
        guards += f"{position} >= 0", f"{position} < {size}"
        return position

    def loaded(self, choices, least, size, past, rows=None):
        """An integer from `least` to `size + past`, read from a tensor along `rows`."""
        if rows is None:
            rows = choices.shuffled("order", self.axes)[: choices.pick("rank", [1, 1, 1, 2, 0])]
        shape, indices = [x.extent for x in rows], [x.name for x in rows]
        return str(self.element(self.positions(choices, shape, least, size, past), indices))

    def positions(self, choices, shape, least, size, past):
        """An input or a computed tensor of integers from `least` to `size + past`."""
        dtype = choices.pick("dtype", {"int32": 8} | dict.fromkeys(INTEGERS[1:], 1))
        if not choices.chance("is computed", 0.3) or volume(shape) > 100:
            tensor = self.program.input(self.name, shape, dtype, least, size.value + past)
            self.program.positions[tensor.name] = size.value + past
            return tensor
        taken = sum(name.startswith(f"{self.name}_") for name in self.program.tensors)
        inner = Body(self.program, f"{self.name}_{taken}x")
        inner.axes = [Axis(name, extent) for name, extent in zip("ijl", shape, strict=False)]
        source = cast(inner.read(choices["source"], "int32"), "int32")
        value = Value(f"({source} % ({size} + {past + 1}))", "int32", size.value + 1)
        (tensor,) = inner.define(inner.axes, [cast(value, dtype)])
        return tensor

    def sum_in(self, dtype):
        """A reducer that sums in `dtype`. `te.sum` would widen a narrow integer."""
        if dtype in FLOATS or dtype.endswith(("32", "64")):
            return "te.sum"
        self.program.lines += [NARROW_SUM] * (NARROW_SUM not in self.program.lines)
        return "narrow_sum"

    def define(self, spatial, values, ranges=(), reduction=None):
        """Write out the stage that gives `values`, or that is the text `reduction` over `ranges`.

        A range is a loop and the text of its ends.
        """
        program, name, shape = self.program, self.name, tuple(x.extent for x in spatial)
        names = [name] if len(values) == 1 else [name + letter for letter in "ab"]
        result = reduction or (values[0] if len(values) == 1 else written(values))
        parameters = ", ".join(map(str, spatial))
        function = f"lambda {parameters}: {result}"
        if ranges:
            function = f"body_{name}"
            program.lines.append(f"def {function}({parameters}):")
            program.lines += [f'    {k} = te.reduce_axis(({ends}), "{k}")' for k, ends in ranges]
            program.lines.append(f"    return {result}")
        program.lines.append(
            f'{", ".join(names)} = te.compute({written(shape)}, {function}, "{name}")'
        )
        roots = [root(x.name, "spatial") for x in spatial] + [loop for loop, _ in ranges]
        program.nests[names[0]] = Nest(names, roots, self.reads)
        made = [Tensor(n, shape, x.dtype, x.bound) for n, x in zip(names, values, strict=True)]
        program.tensors.update(zip(names, made, strict=True))
        return made
