"""A whole case: drawing it, holding the compiler to it, and writing it out as a program."""

import inspect
import re
import traceback
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from fuzz.device_schedules import draw_device_schedule
from fuzz.gpu_schedules import draw_gpu_schedule, is_fair_refusal
from fuzz.loops import Model
from fuzz.pipelines import draw_pipeline
from fuzz.reference import Reference
from fuzz.schedules import draw_schedule

import tenloom as tl
from tenloom.errors import BoundsError, ScheduleError, TargetError
from tenloom.passes.loops.unroll import MAX_UNROLLED

TARGETS = ("interp", "llvm")
HEADER = "import numpy as np\nimport tenloom as tl\nfrom tenloom import te, tir\n"
AUTOMATIC = "from fuzz.automatic import schedule_anyhow"
CARELESS = "from fuzz.careless import schedule_carelessly"
PAST_A_LIMIT = f"statements, and the limit is {MAX_UNROLLED}."
# The model knows neither the marks of loops nor which stages keep no buffer of their own.
NO_PIPELINE = re.compile("the same loop computes|no iteration comes next|so has no buffer")
GUARD, STALE = 256, 77  # Elements on either side of a buffer, and what unwritten ones hold.


@dataclass(frozen=True)
class Failure:
    """Failures of one `kind` probably have one cause."""

    kind: str
    detail: str = ""


def failure_from(error, stage):
    place = traceback.extract_tb(error.__traceback__)[-1].name
    words = re.sub(r"'.*?'|\(.*\)|\[.*\]|-?\d+", "_", str(error).partition("\n")[0])
    summary = words[:50] if isinstance(error, tl.TenloomError) else ""
    detail = "".join(traceback.format_exception(error, limit=-3))
    return Failure(f"{stage}: {type(error).__name__} in {place} {summary}", detail)


class Case:
    """If it `is_damaged`, a length or an index in its inputs may be out of range."""

    def __init__(
        self, choices, is_gpu=False, is_automatic=False, is_careless=False, is_device=False
    ):
        program = draw_pipeline(choices)
        read = {tensor for nest in program.nests.values() for tensor in nest.reads}
        last = [name for name, nest in program.nests.items() if read.isdisjoint(nest.tensors)]
        whole = [name for name in program.nests if program.tensors[name] in program.readable]
        shown = [x for x in whole if x in last or choices[x].chance("is an argument", 0.1)]
        roots = [x for x in shown if x in last or choices[x].chance("is an output", 0.6)]
        outputs = [tensor for name in shown for tensor in program.nests[name].tensors]
        self.is_gpu, self.was_refused = is_gpu, False
        draw = draw_gpu_schedule if is_gpu else draw_schedule
        draw = draw_device_schedule if is_device else draw
        steps, model = [], Model(program.nests, last)
        if not is_automatic:
            steps, model = draw(choices, program, model)
        if is_gpu:  # An argument that is not at the root is computed again, with no threads.
            moved = [x for x in model.nests.values() if x.host or x.is_inlined]
            outputs = [x for x in outputs if not any(x in nest.tensors for nest in moved)]
        self.may_be_refused = model.may_be_refused()
        self.is_damaged = _damage(choices["damage"], program)
        self.checks = self.is_damaged or not choices.chance("is unchecked", 0.1)
        self.given = {x: program.given[x] for x in [*map(str, program.inputs), *program.scalars]}
        definition = "\n".join(program.lines)
        reference = Reference(program.given)
        names = {"te": reference, "tir": reference}
        with np.errstate(all="ignore"):
            exec(definition, names)
        self.expected = {name: names[name].array for name in outputs}
        start = f"s = te.create_schedule([{', '.join(f'{name}.op' for name in roots)}])"
        if is_automatic:
            steps = [AUTOMATIC, f"schedule_anyhow(s, {choices.pick('rules', range(1000))})"]
        arguments = f"args = [{', '.join([*self.given, *outputs])}]"
        self.text = "\n".join([definition, start, *steps, arguments])
        self.refusals = ScheduleError if self.may_be_refused else ()
        if is_careless:
            seeds = [choices["careless"].pick(n, range(5000)) for n in range(4)]
            self.text += f"\n{CARELESS}\nschedule_carelessly(s, args, {list(filter(None, seeds))})"
            self.refusals = ScheduleError, TargetError

    def failure(self, targets=TARGETS, lowered_for=None):
        """What goes wrong, if anything does. With `lowered_for`, all targets run one program."""
        stage, checks = "schedule", self.checks
        try:
            names = {}
            exec(HEADER + self.text, names)
            lowered = cache(lambda x: tl.lower(names["s"], names["args"], target=x, checks=checks))
            for stage in targets:
                kernel = tl.build(lowered(lowered_for or stage), target=stage)
                if stage == "opencl":
                    kernel = partial(through_opencl, kernel)
                if wrong := self._wrong_result(kernel):
                    return Failure(f"{stage}: {wrong}")
        except Exception as error:
            is_fair = self.is_gpu and isinstance(error, ScheduleError) and is_fair_refusal(error)
            is_fair |= isinstance(error, ScheduleError) and bool(NO_PIPELINE.search(str(error)))
            if is_fair or isinstance(error, self.refusals) or PAST_A_LIMIT in str(error):
                self.was_refused = True
                return None
            return failure_from(error, stage)
        return None

    def _wrong_result(self, kernel):
        stale = {name: np.full_like(array, STALE) for name, array in self.expected.items()}
        before = self.given | stale
        zones = {name: _guarded(x) for name, x in before.items() if isinstance(x, np.ndarray)}
        arrays = {x: zone[GUARD:-GUARD].reshape(before[x].shape) for x, zone in zones.items()}
        after = self.given | self.expected
        try:
            kernel(*(before | arrays).values())
        except BoundsError as error:
            # The kernel's own check must catch it, and not the interpreter's watch on memory.
            if not (self.is_damaged and str(error).startswith("index ")):
                raise
            after = self.given
        for name, zone in zones.items():
            if name in after and not np.array_equal(arrays[name], after[name]):
                return "wrong result" if name in self.expected else "an input was written"
            if zone.tobytes() != _guarded(arrays[name]).tobytes():
                return "a guard zone was written"
        return None

    def standalone(self, targets=TARGETS, lowered_for=None):
        """A program that needs only tenloom and NumPy."""
        outputs = "".join(
            f"np.full_like(expected[{n}], {STALE}), " for n in range(len(self.expected))
        )
        call, helper = "kernel(*given, *outputs)", ""
        machine = repr(lowered_for) if lowered_for else "target"
        if "opencl" in targets:
            call = f'through_opencl(kernel, *given, *outputs) if target == "opencl" else {call}'
            helper = inspect.getsource(through_opencl)
        return (
            f"{HEADER}{helper}\n{self.text}\n\n"
            f"given = [{', '.join(map(_literal, self.given.values()))}]\n"
            f"expected = [{', '.join(map(_literal, self.expected.values()))}]\n"
            f"for target in {list(targets)}:\n"
            f"    outputs = [{outputs[:-2]}]\n"
            f"    module = tl.lower(s, args, target={machine}, checks={self.checks})\n"
            f"    kernel = tl.build(module, target=target)\n    {call}\n"
            "    np.testing.assert_equal(outputs, expected)\n"
        )


def through_opencl(kernel, *args):
    sent = [tl.nd.array(x, tl.opencl()) if isinstance(x, np.ndarray) else x for x in args]
    kernel(*sent)
    for array, copy in zip(args, sent, strict=True):
        if isinstance(array, np.ndarray):
            array[...] = copy.numpy()


def _damage(choices, program):
    names = [name for name in program.positions if program.given[name].size]
    if not names or not choices.chance("is done", 0.25):
        return False
    name = choices.pick("input", names)
    array, most = program.given[name], program.positions[name]
    value = choices.pick("value", [most + 1, most + 9, -1 if array.dtype.kind == "i" else most + 2])
    array.flat[choices.pick("place", range(array.size))] = min(value, np.iinfo(array.dtype).max)
    return True


def _guarded(array):
    guard = np.full(GUARD, STALE, array.dtype)
    return np.concatenate([guard, array.ravel(), guard])


def _literal(value):
    if not isinstance(value, np.ndarray):
        return repr(value)
    if not value.size:
        return f'np.zeros({value.shape}, "{value.dtype}")'
    return f'np.array({value.tolist()}, "{value.dtype}")'
