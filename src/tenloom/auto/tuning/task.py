"""A definition as every process sees it, whatever its tensors and sizes are called."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from tenloom.ir.expr import Expr, Var
from tenloom.ir.saving.files import load_json, save_json
from tenloom.ir.saving.hashing import Hasher, digest
from tenloom.ir.visit import substitute
from tenloom.schedule.history import OverAxes
from tenloom.schedule.saving import defined_ops, remade
from tenloom.schedule.schedule import Schedule, create_schedule
from tenloom.tensor.axis import AxisVar
from tenloom.tensor.tensor import Operation, Tensor


class TuningTask:
    """Two that are structurally equal have one `fingerprint`, and can use each other's steps.

    Its schedules may give the inputs in `constants` any layout, so those make it another task.
    """

    def __init__(self, outputs: Any, constants: Iterable[Tensor] = ()) -> None:
        self.outputs, self.constants = create_schedule(outputs).outputs, frozenset(constants)
        hasher = Hasher()
        self.fingerprint = hasher.digest_of(self.outputs)
        met = hasher.identities
        self.ops = [x for x in met if isinstance(x, Operation)]
        self.variables = [x for x in met if isinstance(x, Var) and not isinstance(x, AxisVar)]
        if places := [n for n, op in enumerate(self.ops) if op.output(0) in self.constants]:
            self.fingerprint = digest(self.fingerprint, places)

    def fingerprint_of(self, schedule: Schedule) -> str:
        """It is the same for two of this definition's schedules if their steps are."""
        hasher = Hasher()
        hasher.digest_of(self.outputs)
        return hasher.digest_of(schedule.history)

    def saved(self, schedule: Schedule) -> str:
        """The steps of one of this definition's schedules, as JSON that leaves out the tensors."""
        positions = {op: n for n, op in enumerate(self.ops)}
        stages = [positions[op] for op in defined_ops(schedule)]
        return save_json({"variables": self.variables, "stages": stages, "steps": schedule.history})

    def replayed(self, text: str) -> Schedule:
        """The schedule that was `saved`, of this definition's own tensors."""
        saved = load_json(text)
        ours: dict[Var, Expr] = dict(zip(saved["variables"], self.variables, strict=True))

        def own(arg: Any) -> Any:
            if isinstance(arg, tuple):
                return tuple(map(own, arg))
            if isinstance(arg, OverAxes):
                return replace(arg, value=own(arg.value))
            return substitute(arg, ours) if isinstance(arg, Expr) else arg

        steps = [replace(step, args=own(step.args)) for step in saved["steps"]]
        return remade(self.outputs, [self.ops[n] for n in saved["stages"]], steps)
