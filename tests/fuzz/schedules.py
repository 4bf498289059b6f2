"""Random schedules. A primitive is a method of `Scheduler` with a weight in `PRIMITIVES`.

Each changes the model and gives a line of text, or gives nothing if it has nowhere to apply.
"""

import copy
from dataclasses import replace

from fuzz.loops import Loop, Nest, root
from fuzz.program import INTEGERS

MAX_STEPS = 14
PRIMITIVES = {
    "split": 10,
    "fuse": 5,
    "reorder": 5,
    "tile": 2,
    "compute_at": 12,
    "compute_inline": 2,
    "compute_root": 0.8,
    "cache_read": 4,
    "cache_write": 4,
    "rfactor": 3,
    "set_scope": 0.7,
    "vectorize": 5,
    "unroll": 2.5,
    "parallel": 2.5,
    "prefetch": 1,
    "storage_align": 1,
}
FACTORS = {2: 5, 1: 1, 3: 5, 4: 5, 5: 2, 7: 1, 8: 2, 16: 1}


def draw_schedule(choices, program, model, primitives=PRIMITIVES):
    """The schedule's lines, and its model. Few are of the kinds that may be refused."""
    scheduler = Scheduler(program, model)
    # Each case has its favourites, so that rare primitives also meet each other.
    weights = {x: w * choices["taste"].pick(x, [1, 1, 0.1, 3]) for x, w in primitives.items()}
    weights = {"": sum(weights.values()) * choices.pick("sparseness", [0.1, 0.1, 1])} | weights
    for number in range(MAX_STEPS):
        own, trial = choices[f"step{number}"], scheduler.copy(number)
        primitive = own.pick("primitive", weights)
        if primitive and (line := getattr(trial, primitive)(own)):
            trial.lines.append(line)
            is_doubtful = trial.model.may_be_refused() and not scheduler.model.may_be_refused()
            if not is_doubtful or own.chance("is kept", 0.5 if primitive == "rfactor" else 0.06):
                scheduler = trial
    return scheduler.lines, scheduler.model


class Scheduler:
    def __init__(self, program, model, lines=(), number=0):
        self.program, self.model, self.lines, self.number = program, model, list(lines), number

    def copy(self, number):
        return type(self)(self.program, copy.deepcopy(self.model), self.lines, number)

    def stage(self, choices, suits, role="stage"):
        nests = [x for x in self.model.nests.values() if not x.is_inlined and suits(x)]
        return choices.pick(role, nests) if nests else None

    def loop(self, choices, kinds=("spatial", "reduction", "scan"), favours_last=False):
        """A stage and one of its loops, or two Nones."""
        nest = self.stage(choices, lambda x: any(loop.kind in kinds for loop in x.loops))
        if nest is None:
            return None, None
        loops = [loop for loop in nest.loops if loop.kind in kinds]
        weights = {loop: 4 if favours_last and loop is loops[-1] else 1 for loop in loops}
        return nest, choices.pick("loop", weights)

    def names(self, nest, *loops):
        """The Python names of loops. Call it before changing the stage's."""
        if not nest.is_bound:
            nest.is_bound = True
            self.lines.append(f"[{self.names(nest, *nest.loops)}] = s[{nest}].leaf_iter_vars")
        return ", ".join(f"{nest}_{loop}" for loop in loops)

    def factor(self, choices):
        kind = choices.pick("kind", {"constant": 8, "argument": 2, "formula": 1})
        value = choices.pick("value", FACTORS)
        if kind == "argument":
            return self.program.variable(f"f{self.number}", choices.pick("dtype", INTEGERS), value)
        if kind == "formula":
            forms = ["{} + 1", "te.max({} // 2, 1)", "te.max(8 // ({} + 1), 1)"]
            return choices.pick("form", forms).format(self.program.size(choices.pick("size", "nm")))
        return value

    def exchange(self, nest, old, new):
        """Put the loops `new`, under names that are free, in place of `old`."""
        for position, loop in enumerate(new):
            while any(other.name == new[position].name for other in nest.loops):
                new[position] = replace(loop, name=new[position].name + "_")
        start = nest.loops.index(old[0]) if old else 0
        nest.loops[start : start + len(old)] = new
        gone = set(map(str, old))
        for guest in self.model.nests.values():
            if guest.host == str(nest) and guest.host_loops & gone:
                guest.host_loops = guest.host_loops - gone | set(map(str, new))
        return new

    def halves(self, nest, loop, by_parts=False):
        parts = [replace(loop, name=loop.name + letter) for letter in "oi"]
        given = 0 if by_parts else 1
        parts[given] = replace(parts[given], needs=frozenset(), is_loaded=False)
        return self.exchange(nest, [loop], parts)

    def split(self, choices):
        nest, loop = self.loop(choices)
        if nest:
            way = choices.pick("way", {"factor": 3, "nparts": 1})
            call = f"split({self.names(nest, loop)}, {way}={self.factor(choices['factor'])})"
            parts = self.halves(nest, loop, way == "nparts")
            return f"{self.names(nest, *parts)} = s[{nest}].{call}"

    def tile(self, choices):
        if nest := self.stage(choices, lambda x: len(x.loops) > 1 and not x.states):
            x, y = choices.shuffled("loops", nest.loops)[:2]
            factors = f"{self.factor(choices['factor'])}, {choices.pick('other', FACTORS)}"
            call = f"tile({self.names(nest, x, y)}, {factors})"
            (xo, xi), (yo, yi) = self.halves(nest, x), self.halves(nest, y)
            _arrange(nest, [xo, yo, xi, yi])
            return f"{self.names(nest, xo, yo, xi, yi)} = s[{nest}].{call}"

    def fuse(self, choices):
        nest, first = self.loop(choices)
        if nest is None:
            return None
        start = max(min(nest.loops.index(first), len(nest.loops) - 2), 0)
        old = nest.loops[start : start + choices.pick("count", {2: 16, 3: 4, 0: 1})]
        if len({loop.kind for loop in old}) > 1 or len(old) == 1 or (nest.states and not old):
            return None
        call = f"fuse({self.names(nest, *old)})"
        fused = Loop(
            "".join(map(str, old)) + "f",
            old[0].kind if old else "spatial",
            frozenset().union(*(loop.roots for loop in old)),
            frozenset().union(*(loop.needs for loop in old)),
            any(loop.is_loaded for loop in old),
            any(loop.is_ragged for loop in old),
        )
        return f"{self.names(nest, *self.exchange(nest, old, [fused]))} = s[{nest}].{call}"

    def reorder(self, choices):
        if nest := self.stage(choices, lambda x: len(x.loops) > 1 and not x.states):
            loops = choices.shuffled("loops", reversed(nest.loops))
            loops = loops[: choices.pick("count", [2, 3, 9])]
            line = f"s[{nest}].reorder({self.names(nest, *loops)})"
            _arrange(nest, loops)
            return line

    def compute_at(self, choices):
        nest = self.stage(choices, self.model.can_move)
        return nest and self.attached(choices, nest)

    def attached(self, choices, nest):
        model = self.model
        readers = [reader for reader, _ in model.readers(nest)]
        hosts = {*map(str, readers), *(name for x in readers for name in model.around(x))}
        host = self.stage(
            choices,
            lambda x: x.loops and str(x) in hosts and str(nest) not in [str(x), *model.around(x)],
            "host",
        )
        if host:
            loop = choices.pick("loop", host.loops)
            nest.host, nest.host_loops = str(host), frozenset([loop.name])
            return f"s[{nest}].compute_at(s[{host}], {self.names(host, loop)})"

    def compute_inline(self, choices):
        def is_plain(nest):
            reduces = nest.is_factored or nest.of_kind("reduction")
            return self.model.can_move(nest) and not (reduces or nest.states)

        if nest := self.stage(choices, is_plain):
            nest.host, nest.is_inlined = None, True
            return f"s[{nest}].compute_inline()"

    def compute_root(self, choices):
        if nest := self.stage(choices, lambda x: x.host):
            nest.host = None
            return f"s[{nest}].compute_root()"

    def cache_read(self, choices):
        first = self.stage(choices, lambda x: x.reads and not x.states)
        if first is None:
            return None
        tensor, name = choices.pick("tensor", list(first.reads)), f"R{self.number}"
        readers = [first]
        if choices.chance("is shared", 0.5):
            readers = [x for x in self.model.nests.values() if tensor in x.reads]
        for reader in readers:
            reader.reads[name] = reader.reads.pop(tensor)
        axes = [root(f"ax{n}", "spatial") for n in range(self._rank(tensor))]
        self.model.nests[name] = Nest([name], axes, {tensor: {"value"}})
        listed = ", ".join(map(str, readers))
        return f'{name} = s.cache_read({tensor}, "{_scope(choices)}", [{listed}])'

    def staged(self, choices):
        """A cache, inside one of the loops around its reader."""
        line = self.cache_read(choices)
        if line:
            self.lines.append(line.replace('"global"', '"shared"'))
            return self.attached(choices["place"], self.model.nests[f"R{self.number}"])

    def _rank(self, tensor):
        for nest in self.model.nests.values():
            if tensor in nest.tensors and not nest.states:
                return sum(axis.kind == "spatial" for axis in nest.axes)
        return len(self.program.tensors[tensor].shape)

    def _add_before(self, nest, letter, axes, reads):
        """A stage with as many outputs as `nest`, which reads them."""
        names = [f"{letter}{self.number}{x}" for x in ("", "b")[: len(nest.tensors)]]
        self.model.nests[names[0]] = Nest(
            names, axes, reads, is_factored=letter == "F" or nest.is_factored
        )
        nest.is_factored = False
        nest.reads, nest.is_bound = {name: {"value"} for name in names}, False
        return ", ".join(names)

    def cache_write(self, choices):
        if nest := self.stage(choices, lambda x: not x.states):
            summed = [axis for axis in nest.axes if axis.kind == "reduction"]
            names = self._add_before(nest, "W", nest.of_kind("spatial") + summed, nest.reads)
            nest.axes = [axis for axis in nest.axes if axis.kind == "spatial"]
            self._restart(nest, nest.axes, nest.axes)
            cached = f"[{', '.join(nest.tensors)}]" if len(nest.tensors) > 1 else nest
            return f'{names} = s.cache_write({cached}, "{_scope(choices)}")'

    def _restart(self, nest, loops, survivors):
        """Give `nest` other loops. What was attached at one that is gone is lost."""
        kept = {loop.name for loop in nest.loops if loop in survivors}
        for guest in self.model.nests.values():
            if guest.host == str(nest) and not guest.host_loops <= kept:
                guest.host_loops = frozenset()
        nest.loops = list(loops)

    def rfactor(self, choices):
        nest, loop = self.loop(choices, ["reduction"])
        if nest is None:
            return None
        axes = [axis for axis in nest.axes if axis.kind == "spatial"]
        place = choices.pick("place", range(len(axes) + 1))
        call = f"s.rfactor({nest}, {self.names(nest, loop)}, {place})"
        others = [x for x in nest.of_kind("reduction") if x is not loop]
        self.model.has_unbounded_factor |= bool(loop.needs or loop.is_loaded)
        factored = Loop(loop.name, "spatial", loop.roots)
        # The partial results test a ragged range at each term, as well as looping over it.
        reads = {x: roles - {"init"} for x, roles in nest.reads.items() if roles != {"init"}}
        left = {"init", "bound"} if loop.needs or loop.is_loaded else {"init"}
        kept = {x: roles & left for x, roles in nest.reads.items() if roles & left}
        names = self._add_before(
            nest, "F", [*axes[:place], factored, *axes[place:], *others], reads
        )
        nest.reads |= kept
        joining, spatial = replace(loop, name=f"{loop}v"), nest.of_kind("spatial")
        nest.axes = [*axes, joining]
        self._restart(nest, [*spatial, joining], spatial)
        return f"{names} = {call}"

    def set_scope(self, choices):
        if nest := self.stage(choices, self.model.can_move):
            return f's[{nest}].set_scope("{_scope(choices)}")'

    def is_in_sequence(self, nest):
        """Whether it is attached to a loop that is bound to no thread."""
        loops = self.model.nests[nest.host].loops if nest.host else []
        return any(x.name in nest.host_loops and not x.thread for x in loops)

    def _marked(self, primitive, nest, loop):
        return nest and f"s[{nest}].{primitive}({self.names(nest, loop)})"

    def vectorize(self, choices):
        return self._marked("vectorize", *self.loop(choices, ["spatial"], favours_last=True))

    def parallel(self, choices):
        return self._marked("parallel", *self.loop(choices, ["spatial"]))

    def unroll(self, choices):
        return self._marked("unroll", *self.loop(choices))

    def prefetch(self, choices):
        nest, loop = self.loop(choices, ["spatial", "reduction"])
        if nest and nest.reads:
            tensor, ahead = choices.pick("tensor", list(nest.reads)), choices.pick("ahead", [1, 3])
            return f"s[{nest}].prefetch({tensor}, {self.names(nest, loop)}, {ahead})"

    def storage_align(self, choices):
        nest = self.stage(choices, lambda x: self.model.can_move(x) and not x.states)
        if nest and (rank := self._rank(str(nest))):
            axis = f"s[{nest}].op.axis[{choices.pick('axis', range(rank))}]"
            factor, offset = choices.pick("factor", [4, 3, 16]), choices.pick("offset", [0, 1])
            return f"s[{nest}].storage_align({axis}, {factor}, {offset})"


def _scope(choices):
    return choices.pick("scope", {"local": 3, "global": 2, "shared": 1})


def _arrange(nest, loops):
    for position, loop in zip(sorted(map(nest.loops.index, loops)), loops, strict=True):
        nest.loops[position] = loop
