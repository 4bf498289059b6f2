"""Random scans."""

from dataclasses import replace

from fuzz.loops import Nest, root
from fuzz.program import DTYPES, FLOATS, INTEGERS, SMALL, derived, fixed
from fuzz.values import UNBOUNDED, Axis, Body, combined, tamed


def draw_scan(choices, program, name):
    """A recurrence of one or two states, whose step may have stages and a reduction of its own."""
    shape = program.shape(choices["shape"], choices.pick("rank", {2: 5, 1: 1, 3: 1}))
    first = choices.pick("first rows", [1, 1, 2])
    shape[0] = shape[0] if shape[0].value >= first else derived(f"{{}} + {first}", shape[0])
    time, *across = axes = [Axis(*pair) for pair in zip("tij", shape, strict=False)]
    letters = "ab"[: choices.pick("states", {1: 4, 2: 1})]
    dtypes = {x: choices[x].pick("dtype", DTYPES) for x in letters}
    bounds = {x: SMALL if dtype in FLOATS else UNBOUNDED for x, dtype in dtypes.items()}
    states = [program.placeholder(f"{name}state{x}", shape, dtypes[x], bounds[x]) for x in letters]

    def fitted(value):
        return tamed(value) if value.dtype in FLOATS else value

    def element(own, body, source, least, most):
        guards = []
        indices = [body.index(own[n], x.extent, guards) for n, x in enumerate(across)]
        is_history = any(axis.name == "r" for axis in body.axes)
        row = "r" if is_history else _earlier_row(own["row"], body, least, most, guards)
        return body.element(source, [row, *indices], guards)

    def step(own, part, dtype, source, least, most):
        body, ranges = Body(program, part), []
        body.axes = list(across)
        if across and dtype in INTEGERS and own.chance("reduces", 0.3):
            ranges = [(root("k", "reduction"), f"0, {across[0].extent}")]
            body.axes.insert(0, Axis("k", across[0].extent))
        if dtype in INTEGERS and own.chance("sums its history", 0.1):
            loop = replace(root("r", "reduction"), needs=frozenset("t"), is_ragged=True)
            ranges.append((loop, f"{least}, {most} + 1"))
            body.axes.append(Axis("r", time.extent))
        seed = element(own, body, source, least, most)
        if own.chance("reads twice", 0.2):
            seed = combined(own["twice"], seed, element(own["twice"], body, source, least, most))
        body.axes.append(time)
        value = fitted(body.value(own["value"], dtype, 1, seed))
        if ranges:
            summed = ", ".join(str(loop) for loop, _ in ranges)
            total = f"{body.sum_in(value.dtype)}({value}, axis=[{summed}])"
            return body.define(axes, [replace(value, bound=UNBOUNDED)], ranges, total)[0]
        return body.define(axes, [value])[0]

    inits, updates = [], []
    for letter, dtype in dtypes.items():
        own, body = choices[letter], Body(program, f"{name}init{letter}")
        body.axes = [Axis("t", fixed(first)), *across]
        inits += body.define(body.axes, [fitted(body.value(own["init"], dtype, 1))])
        source = own.pick("state", states), 0, f"t - {own.pick('lag', range(1, first + 1))}"
        if own.chance("has a stage", 0.4):
            source = step(own["stage"], f"{name}step{letter}", dtype, *source), first, "t"
        updates.append(step(own["update"], f"{name}next{letter}", dtype, *source))
    names = [name + letter for letter in letters]
    lists = ", ".join(f"[{', '.join(map(str, x))}]" for x in (inits, updates, states))
    program.lines.append(f'{", ".join(names)} = te.scan({lists}, name="{name}")')
    reads = {x.name: {"init"} for x in inits} | {x.name: {"value"} for x in updates}
    program.nests[names[0]] = Nest(names, [root("t", "scan")], reads, [x.name for x in states])
    made = [replace(state, name=name) for name, state in zip(names, states, strict=True)]
    program.tensors.update(zip(names, made, strict=True))
    return made


def _earlier_row(choices, body, least, most, guards):
    """A row from `least` to `most`, provided that what this adds to `guards` holds."""
    forms = {"last": 6, "guarded": 2, "loaded": 1, "clamped": 1, "first": 0.5, "halfway": 0.5}
    match choices.pick("form", forms):
        case "guarded":
            row = f"{most} - {choices.pick('lag', [1, 2])}"
        case "loaded":
            lag = body.loaded(choices["lag"], 0, fixed(2), 0)
            row = f'{most} - {lag}.astype("int32")'
            if least:  # A stage between is computed for all the rows that its index can reach.
                return f"te.max(te.min({row}, {most}), {least})"
        case "clamped":
            return f"te.max({most} - 1, {least})"
        case "first":
            return str(least)
        case "halfway":
            return f"({most} + {least}) // 2"
        case _:
            return most
    guards.append(f"{row} >= {least}")
    return row
