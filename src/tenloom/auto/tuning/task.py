"""A definition as every process sees it, whatever its tensors and sizes are called."""

from __future__ import annotations

import hashlib
import json
from collections import deque
from dataclasses import replace
from typing import Any

import numpy as np

from tenloom.ir.expr import Expr, SizeVar, Var
from tenloom.ir.saving.files import load_json, save_json
from tenloom.ir.saving.kinds import Role, kind_of
from tenloom.ir.visit import Descent, descend, substitute
from tenloom.schedule.history import OverAxes
from tenloom.schedule.saving import defined_ops, remade
from tenloom.schedule.schedule import Schedule, create_schedule
from tenloom.tensor.axis import AxisVar
from tenloom.tensor.tensor import Operation


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]


class TuningTask:
    """Two that are structurally equal have one `fingerprint`, and can use each other's steps."""

    def __init__(self, outputs: Any) -> None:
        self.outputs = create_schedule(outputs).outputs
        self.ops: list[Operation] = []
        self.variables: list[Var] = []
        self._seen: dict[int, tuple[str, Any]] = {}  # Holding a value keeps its id its own.
        self._identities = 0
        self.fingerprint = descend(self._digest(self.outputs))

    def fingerprint_of(self, schedule: Schedule) -> str:
        """It is the same for two of this definition's schedules if their steps are."""
        return descend(TuningTask(self.outputs)._digest(schedule.history))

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

    def _digest(self, value: Any) -> Descent[str]:
        value = value.item() if isinstance(value, np.generic) else value
        if id(value) in self._seen:
            return self._seen[id(value)][0]
        kind = kind_of(value)
        # Whether a size was declared to be one changes no schedule.
        parts: list[Any] = ["variable" if isinstance(value, SizeVar) else kind.name]
        if kind.has_identity:
            self._identities += 1
            parts.append(self._identities)
        if isinstance(value, Operation):
            self.ops.append(value)
        elif isinstance(value, Var) and not isinstance(value, AxisVar):
            self.variables.append(value)
        for field in kind.fields:
            # Attributes are the user's own notes, and may be objects of any type.
            is_note = field.name == "attributes" and isinstance(value, Operation)
            if field.role is not Role.LABEL and not is_note:
                part, digests = field.of(value), deque[Any]()
                for child in field.form.children(part):
                    digests.append((yield self._digest(child)))
                parts.append(field.form.write(part, lambda _: digests.popleft()))
        self._seen[id(value)] = digest(*parts), value
        return self._seen[id(value)][0]
