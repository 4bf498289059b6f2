"""Random GPU schedules: any schedule, with every stage then put in a kernel."""

import re
from dataclasses import replace

from fuzz.loops import root
from fuzz.program import INTEGERS
from fuzz.schedules import PRIMITIVES, Scheduler, draw_schedule

# Warps are made small, so that a few threads are enough to shuffle within and across them.
TARGETS = ("interp -thread_warp_size=1", "interp -thread_warp_size=2")
BEFORE = {x: weight for x, weight in PRIMITIVES.items() if x != "parallel"} | {"cache_write": 8}
AFTER = {"staged": 6, "compute_at": 12, "set_scope": 1, "vectorize": 1, "unroll": 1}
COUNTS = {2: 4, 1: 0.5, 3: 3, 4: 4, 5: 1, 8: 1}
# The model does not know which extents vary, so it cannot tell when these are due.
_REFUSALS = re.compile(
    "not known at the launch|in a size that varies|varies by thread|runs on the host"
)


def is_fair_refusal(error):
    return bool(_REFUSALS.search(str(error)))


def draw_gpu_schedule(choices, program, model):
    scheduler = GpuScheduler(program, model)
    if choices.chance("starts with loops", 0.7):
        scheduler = GpuScheduler(program, *draw_schedule(choices, program, model, BEFORE)[::-1])
    for name in scheduler.model.last:
        scheduler = scheduler.with_threads(choices["threads"][name], name)
    for number in range(choices.pick("placements", [0, 3, 6, 6])):
        own, trial = choices[f"late{number}"], scheduler.copy(100 + number)
        if line := getattr(trial, own.pick("primitive", AFTER))(own):
            trial.lines.append(line)
            scheduler = scheduler if trial.model.may_be_refused() else trial
    nests = scheduler.model.nests
    for name in sorted(nests, key=lambda name: len(scheduler.model.around(nests[name]))):
        if name not in scheduler.model.last:
            scheduler = scheduler.with_threads(choices["threads"][name], name)
    return scheduler.lines, scheduler.model


class GpuScheduler(Scheduler):
    def with_threads(self, choices, name):
        """The schedule with a stage bound, in a way that keeps its guests legal if there is one."""
        for attempt in range(3):
            trial = self.copy(f"{name}{attempt}")
            nest = trial.model.nests[name]
            if nest.is_inlined or nest.states:
                return self
            if trial.is_in_kernel(nest):
                trial.cooperate(choices[attempt], nest)
            else:
                trial.launch(choices[attempt], nest)
            if not trial.model.may_be_refused():
                break
        return trial

    def is_in_kernel(self, nest):
        around = self.model.around(nest).items()
        loops = [loop for host, n in around for loop in self.model.nests[host].loops[: n + 1]]
        return any("Idx" in loop.thread for loop in loops)

    def loop(self, choices, *args, **options):
        nest, loop = super().loop(choices, *args, **options)
        return (None, None) if nest is None or loop.thread else (nest, loop)

    def count(self, letter):
        """The threads along an axis, which are as many in every stage."""
        own = self.program.choices["team"][letter]
        value, dtype = own.pick("value", COUNTS), own.pick("dtype", ["int32", "int64"])
        match own.pick("kind", {"plain": 6, "typed": 2, "argument": 1}):
            case "typed":
                return f'tir.const({value}, "{dtype}")'
            case "argument":
                return self.program.variable(f"n{letter}", own.pick("type", INTEGERS), value)
        return value

    def bind(self, nest, loop, thread, extent=None):
        dom = "" if extent is None else f"(0, {extent}), "
        self.lines.append(
            f's[{nest}].bind({self.names(nest, loop)}, te.thread_axis({dom}"{thread}"))'
        )
        nest.loops[nest.loops.index(loop)] = replace(loop, thread=thread)

    def bind_part(self, choices, nest, kind, thread):
        """Split a loop of this kind, if there is one, and bind the part whose extent is given."""
        loops = [loop for loop in nest.of_kind(kind) if not loop.thread]
        if not loops or any(loop.thread == thread != "vthread" for loop in nest.loops):
            return
        loop, way = choices.pick("loop", loops), choices.pick("way", {"factor": 3, "nparts": 1})
        count = choices.pick("count", [2, 3]) if thread == "vthread" else self.count(thread[-1])
        call = f"split({self.names(nest, loop)}, {way}={count})"
        parts = self.halves(nest, loop, way == "nparts")
        self.lines.append(f"{self.names(nest, *parts)} = s[{nest}].{call}")
        extent = count if choices.chance("is declared", 0.2) else None
        self.bind(nest, parts[way == "factor"], thread, extent)

    def bind_threads(self, choices, nest, spatial, across):
        for number, letter in enumerate(choices.shuffled("axes", "xy")):
            for kind, chance in ("reduction", across), ("spatial", spatial):
                if choices[kind].chance(letter, chance / (number + 1)):
                    self.bind_part(choices[kind][letter], nest, kind, f"threadIdx.{letter}")
        if choices.chance("is virtual", spatial / 3):
            self.bind_part(choices["virtual"], nest, "spatial", "vthread")

    def launch(self, choices, nest):
        self.bind_threads(choices, nest, 0.85, 0.4)
        for letter in "xy":
            loops = [loop for loop in nest.of_kind("spatial") if not loop.thread]
            if loops and choices.chance(f"has blocks in {letter}", 0.7):
                self.bind(nest, choices.pick(f"block {letter}", loops), f"blockIdx.{letter}")
        if not any("Idx" in loop.thread for loop in nest.loops):
            self.names(nest)
            self.lines.append(f"{nest}_one = s[{nest}].fuse()")
            nest.loops.insert(0, one := root("one", "spatial"))
            self.bind(nest, one, "blockIdx.x")
        if not choices.chance("keeps its order", 0.25):
            ranks = {"b": 0, "v": 1, "t": 2, "": 3}
            nest.loops.sort(key=lambda x: (x.kind == "reduction", ranks[x.thread[:1]]))
            self.lines.append(f"s[{nest}].reorder({self.names(nest, *nest.loops)})")
        self.order_as_lowered(nest)

    def cooperate(self, choices, nest):
        if choices.chance("cooperates", 0.6):
            self.bind_threads(choices, nest, 0.7, 0.6)
            self.order_as_lowered(nest)
        if self.model.can_move(nest) and choices.chance("is shared", 0.3):
            self.lines.append(f's[{nest}].set_scope("shared")')
        if choices.chance("is double buffered", 0.3) and self.is_in_sequence(nest):
            call = choices.pick("depth", ["double_buffer()", "pipeline(3)"])
            self.lines.append(f"s[{nest}].{call}")

    def order_as_lowered(self, nest):
        if any(loop.thread for loop in nest.of_kind("reduction")):
            nest.written = [loop.name for loop in nest.loops]
            nest.loops.sort(
                key=lambda x: (x.kind == "reduction", x.kind == "reduction" and not x.thread)
            )
