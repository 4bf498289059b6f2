"""`explain_device`."""

from __future__ import annotations

from typing import Any

from tenloom.auto.choices import Choices
from tenloom.auto.device.report import PLACEMENTS, DeviceReport, read_placements
from tenloom.auto.scheduler import scheduled
from tenloom.errors import ArgumentError, TargetError, diagnosis
from tenloom.frontend.model.model import Model
from tenloom.relax.backend.executable import Executable
from tenloom.runtime.module import Module
from tenloom.target import Target


def explain_device(subject: Any, target: str | Target | None = None) -> DeviceReport:
    """Which of an accelerator's units runs each stage, and why any falls back to scalar loops.

    `subject` is the outputs that `autoschedule` takes, with a `target`. Or it is what `compile`,
    `relax.build` or a jitted function's `build` made for such a target.
    """
    is_built = isinstance(subject, Model | Executable | Module)
    if is_built == (target is not None):
        advice = "Give a target with tensors, and none with what is built already."
        raise ArgumentError(diagnosis(f"cannot explain this {type(subject).__name__}", advice))
    if target is not None:
        machine, choices = Target(target), Choices()
        if not machine.kind.is_accelerator:
            what = f"the target '{machine}' has no scopes and no intrinsics"
            raise TargetError(diagnosis(what, "Use one that tl.target.register has described."))
        name = scheduled(subject, machine, choices).outputs[-1].name
        return DeviceReport({name: choices.placements})
    report = DeviceReport()
    for program in filter(None, (kernel.program for kernel in _kernels(subject))):
        if fields := program.function.attrs.get(PLACEMENTS):
            report[program.function.name] = read_placements(fields)
    if not report:
        what = "none of its kernels was scheduled automatically for an accelerator"
        raise ArgumentError(diagnosis(what, "Build it for one that tl.target.register describes."))
    return report


def _kernels(subject: Model | Executable | Module) -> list[Module]:
    if isinstance(subject, Model):
        return [kernel for built in subject.executables for kernel in _kernels(built)]
    return list(subject.kernels.values()) if isinstance(subject, Executable) else [subject]
