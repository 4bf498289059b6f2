"""Random pipelines. Each stage takes its shape from one earlier tensor, and may read any others."""

from dataclasses import replace

from fuzz.loops import root
from fuzz.program import (
    DTYPES,
    FLOATS,
    INTEGERS,
    MAX_ELEMENTS,
    SMALL,
    Program,
    derived,
    fixed,
    volume,
    written,
)
from fuzz.scans import draw_scan
from fuzz.values import EXACT, UNBOUNDED, Axis, Body, Value, cast, combined, tamed

MAX_STAGES = 5

ARGMAX = """\
def first_greatest(x, y):
    keep = te.any(x[1] > y[1], te.all(x[1] == y[1], x[0] <= y[0]))
    return te.if_then_else(keep, x[0], y[0]), te.if_then_else(keep, x[1], y[1])
argmax = te.comm_reducer(first_greatest, lambda a, b: (te.max_value(a), te.min_value(b)))"""
PRODUCT = "product = te.comm_reducer(lambda x, y: x * y, lambda dtype: tir.const(1, dtype))"


def draw_pipeline(choices):
    program = Program(choices)
    kinds = {"absent": choices.pick("shortness", [8, 20]), "map": 6, "reduce": 6, "scan": 1}
    for number in range(MAX_STAGES):
        name = f"T{number}"
        kind = choices[name].pick("kind", kinds)
        if kind == "scan":
            program.readable += draw_scan(choices[name], program, name)
        elif kind != "absent" or (number == MAX_STAGES - 1 and not program.nests):
            program.readable += _Stage(program, name).draw(choices[name], kind == "reduce")
    return program


class _Stage(Body):
    def __init__(self, program, name):
        super().__init__(program, name)
        self.spatial, self.summed, self.guards = [], [], []

    def draw(self, choices, reduces):
        source = self._source(choices["source"])
        indices = self._indices(choices["shape"], source.shape, reduces)
        if len(self.spatial) < 3 and choices.chance("broadcasts", 0.3 if reduces else 0.1):
            extent = self.program.extent(choices["broadcast"])
            if volume([extent, *source.shape]) <= 3 * MAX_ELEMENTS:
                self._axis(extent)
        if choices.chance("transposes", 0.3):
            self.spatial = choices.shuffled("order", self.spatial)
        self.axes = list(self.spatial)
        dtype = choices.pick("dtype", DTYPES) if choices.chance("converts", 0.2) else source.dtype
        if reduces and not self.summed:
            self._summed(fixed(3), is_window=True)
        ranges = self._ranges(choices["ranges"])
        indices = [index() if callable(index) else index for index in indices]
        seed = self.element(source, indices, self.guards)
        if choices.chance("is stencil", 0.2):
            seed = combined(choices["stencil"], seed, self.read_of(choices["stencil"], source))
        values = [self.value(choices["value"], dtype, choices.pick("depth", [0, 1, 1, 2]), seed)]
        if ranges:
            return self._reduction(choices["reduction"], values[0], ranges)
        if choices.chance("has two outputs", 0.12):
            values.append(self.value(choices["second"], choices.pick("other", DTYPES), 1))
        return self.define(self.spatial, values)

    def _source(self, choices):
        program = self.program
        computed = [x for x in reversed(program.readable) if x not in program.inputs]
        computed = [x for x in computed if volume(x.shape) <= 2 * MAX_ELEMENTS]
        if computed and not choices.chance("is new", 0.1):
            return choices.pick("tensor", {x: 3 if x is computed[0] else 1 for x in computed})
        shape = program.shape(choices, choices.pick("rank", {1: 4, 2: 8, 3: 2, 0: 0.5}))
        return program.input(self.name, shape, choices.pick("dtype", DTYPES))

    def _axis(self, extent):
        self.spatial.append(Axis("ijluvwyz"[len(self.spatial)], extent))
        return self.spatial[-1]

    def _summed(self, extent, is_window=False):
        self.summed.append((Axis("krqgh"[len(self.summed)], extent), is_window))
        return self.summed[-1][0]

    def _indices(self, choices, shape, reduces):
        """An index for each dimension of the source, and the axes that those need."""
        indices = []
        while len(indices) < len(shape):
            own, (size, *later) = choices[len(indices)], shape[len(indices) :]
            if later and own.chance("is merged", 0.08):
                whole = derived("{} * {}", size, later[0])
                axis = (
                    self._summed(whole) if reduces and own.chance("all", 0.3) else self._axis(whole)
                )
                indices += f"{axis} // {later[0]}", f"{axis} % {later[0]}"
            else:
                indices.append(self._index(own, size, reduces, len(shape) < 3))
        return indices

    def _index(self, choices, size, reduces, may_grow):
        forms = {"same": 12, "reverse": 1.5, "halve": 0.7, "pad": 1}
        if size.value:
            forms |= {"clamp": 1, "point": 0.4, "gather": 1, "crop": 1}
        if may_grow and size.value < 17:
            forms |= {"repeat": 0.6, "rows": 0.8}
        if reduces and len(self.summed) < 3:
            forms |= {"sum": 14, "padded window": 1.5} | ({"window": 3} if size.value > 1 else {})
            forms |= {"bag": 2} if size.value else {}
        match choices.pick("form", forms):
            case "reverse":
                return f"{size} - 1 - {self._axis(size)}"
            case "halve":
                return f"2 * {self._axis(derived('{} // 2', size))} + {choices.pick('odd', [0, 1])}"
            case "pad":
                axis = self._axis(derived("{} + 2", size))
                self.guards += f"{axis} >= 1", f"{axis} <= {size}"
                return f"{axis} - 1"
            case "clamp":
                return f"te.min(te.max({self._axis(derived('{} + 2', size))} - 1, 0), {size} - 1)"
            case "point":
                return choices.pick("end", ["0", f"{size} - 1"])
            case "crop":
                return f"{self._axis(derived('{} - 1', size))} + 1"
            case "gather" | "bag" as form:
                count = fixed(choices.pick("count", [3, 1, 5, 8]))
                rows = [self._axis(count) if form == "gather" else self._summed(count)]
                return lambda: self.loaded(choices["gather"], 0, size, -1, rows)
            case "repeat":
                return f"{self._axis(derived('2 * {}', size))} // 2"
            case "rows":
                width = choices.pick("width", [2, 3, 4])
                row = self._axis(derived(f"{{}} // {width}", size))
                return f"{row} * {width} + {self._axis(fixed(width))}"
            case "sum":
                return str(self._summed(size))
            case "window":
                return f"{self._axis(derived('{} - 2', size))} + {self._summed(fixed(3), True)}"
            case "padded window":
                position = f"{self._axis(size)} + {self._summed(fixed(3), True)} - 1"
                self.guards += f"{position} >= 0", f"{position} < {size}"
                return position
        return str(self._axis(size))

    def _ranges(self, choices):
        self.role, ranges = "bound", []
        for axis, is_window in self.summed:
            own = choices[axis.name]
            kinds = {"whole": 30 if is_window else 8, "offset": 1, "length": 2, "span": 1}
            kinds |= {"segment": 2, "triangle": 2} if self.axes else {}
            kind = own.pick("kind", kinds)
            rows = [own.pick("row", self.axes)] if self.axes and kind != "offset" else []
            loop = root(axis.name, "reduction")
            if kind not in ("whole", "offset"):
                earlier = [k for k, _ in ranges if k.name in map(str, rows)]
                needs = frozenset(map(str, rows)).union(*(k.needs for k in earlier))
                is_loaded = kind != "triangle" or any(k.is_loaded for k in earlier)
                loop = replace(loop, needs=needs, is_loaded=is_loaded, is_ragged=True)
            ranges.append((loop, self._ends(own, kind, axis.extent, rows)))
            self.axes.append(axis)
        self.role = "value"
        return ranges

    def _ends(self, choices, kind, size, rows):
        match kind:
            case "offset":
                return f"{choices.pick('start', [1, 2])}, {size}"
            case "length":
                return f"0, {self.loaded(choices['stop'], -1, size, 0, rows)}"
            case "span":
                start, stop = (self.loaded(choices[end], 0, size, 0, rows) for end in "ab")
                return f"{start}, {stop}"
            case "segment":
                shape = [derived("{} + 1", rows[0].extent)]
                starts = self.positions(choices["starts"], shape, 0, size, 0)
                if starts.name in self.program.given and not choices.chance("is unsorted", 0.3):
                    self.program.given[starts.name].sort()
                return ", ".join(str(self.element(starts, [f"{rows[0]}{x}"])) for x in ("", " + 1"))
            case "triangle":
                stop = "{0} + 1" if rows[0].extent == size else "te.min({0} + 1, {1})"
                forms = [f"0, {stop}", "{0}, {1}", f"te.max({{0}} - 2, 0), {stop}", "0, {1} - {0}"]
                return choices.pick("form", forms).format(rows[0], size)
        return f"0, {size}"

    def _reduction(self, choices, term, ranges):
        names = {"te.sum": 10, "te.max": 2, "te.min": 1, "argmax": 2}
        reducer = choices.pick(
            "reducer", names | ({"product": 1} if term.dtype in INTEGERS else {})
        )
        if definition := {"argmax": ARGMAX, "product": PRODUCT}.get(reducer):
            self.program.lines += [definition] * (definition not in self.program.lines)
        bound = UNBOUNDED
        if reducer == "te.sum" and term.dtype in FLOATS:
            count = volume(axis.extent for axis, _ in self.summed) + 1
            term = tamed(term) if count * term.bound > EXACT[term.dtype] else term
            bound = count * max(term.bound, SMALL)
            term = cast(term, "float32") if bound > EXACT[term.dtype] else term
        terms = [term]
        if reducer == "argmax":
            terms.insert(0, Value(f'{ranges[0][0]}.astype("int32")', "int32", UNBOUNDED))
        parts = [written(terms) if len(terms) > 1 else term]
        parts.append(f"axis=[{', '.join(str(loop) for loop, _ in ranges)}]")
        if choices.chance("has where", 0.2):
            parts.append(f"where={self.condition(choices['where'])}")
        if choices.chance("has init", 0.2):
            self.axes, self.role = list(self.spatial), "init"
            inits = [tamed(self.value(choices["init"][n], x.dtype, 0)) for n, x in enumerate(terms)]
            parts.append(f"init={written(inits) if len(inits) > 1 else inits[0]}")
        results = [replace(x, bound=bound) for x in terms]
        reducer = self.sum_in(term.dtype) if reducer == "te.sum" else reducer
        return self.define(
            self.spatial, results, ranges, f"{reducer}({', '.join(map(str, parts))})"
        )
