"""Random schedules for an accelerator: any schedule, with more caches, in scopes, pipelined."""

from fuzz.schedules import PRIMITIVES, Scheduler, draw_schedule
from helpers.devices import LEFT, UB

# The simulator ends each transfer as late as it may. Under "interp", each use is checked too.
DEVICE = "from helpers.devices import Device\ndevice = Device({!r}, capacity=1 << 30, most_axes={})"
BEFORE = {x: weight for x, weight in PRIMITIVES.items() if x != "prefetch"} | {
    "split": 16,
    "vectorize": 1,
    "parallel": 1,
}
AFTER = {"staged": 6, "stored": 2, "compute_at": 3}


def draw_device_schedule(choices, program, model):
    scheduler = DeviceScheduler(program, *draw_schedule(choices, program, model, BEFORE)[::-1])
    for number in range(choices.pick("placements", [0, 4, 8, 8])):
        own, trial = choices[f"late{number}"], scheduler.copy(100 + number)
        if line := getattr(trial, own.pick("primitive", AFTER))(own):
            trial.lines.append(line)
            scheduler = scheduler if trial.model.may_be_refused() else trial
    for name, nest in scheduler.model.nests.items():
        # A computed stage is often refused, as it needs another of its loop. A cache seldom is.
        odds = 0.85 if name[0] in "RW" else 0.25
        if scheduler.is_in_sequence(nest) and choices["pipeline"][name].chance("is", odds):
            depth = choices["pipeline"][name].pick("depth", {2: 3, 3: 2, 5: 1})
            scheduler.lines.append(f"s[{nest}].pipeline({depth})")
    lines = [
        x.replace('"local"', f'"{UB}"').replace('"shared"', f'"{LEFT}"') for x in scheduler.lines
    ]
    base, axes = choices.pick("base", {"interp": 2, "llvm": 1}), choices.pick("axes", [9, 9, 1])
    return [*lines, DEVICE.format(base, axes)], scheduler.model


class DeviceScheduler(Scheduler):
    def stored(self, choices):
        """A cache of a stage's writes, inside one of its loops."""
        if line := self.cache_write(choices):
            self.lines.append(line)
            return self.attached(choices["place"], self.model.nests[f"W{self.number}"])
