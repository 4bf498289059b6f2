"""The kernel of a traced function: from the disk, or else scheduled and compiled."""

from __future__ import annotations

import json
import re

from tenloom.auto.scheduler import autoschedule
from tenloom.auto.tuning.log import LogName, best_schedule
from tenloom.driver.build import build
from tenloom.driver.cache import cached
from tenloom.errors import ArgumentError
from tenloom.frontend.jit.tracing import Trace
from tenloom.ir.saving.files import save_json
from tenloom.ir.stmt import Check
from tenloom.ir.transform import lowering_settings
from tenloom.ir.visit import statements
from tenloom.runtime.module import Module
from tenloom.target import Target


def built(traced: Trace, name: str, target: Target, log: LogName) -> Module:
    tuned = best_schedule(traced.outputs, target, log)

    def make() -> Module:
        schedule = autoschedule(traced.outputs, target) if tuned is None else tuned
        return build(schedule, traced.args, target, name=name)

    if lowering_settings():
        return make()  # No key can describe passes of the user's own.
    try:
        nodes = json.loads(save_json([name, traced.args, tuned]))["nodes"]
    except ArgumentError:
        return make()  # Nor can one describe every object in an operation's `attrs`.
    # Where a definition is written matters only to the messages of its checks.
    lines = [node["line"] for node in nodes if "line" in node and node["kind"] != "placeholder"]
    program = json.dumps([node | {"line": ""} for node in nodes])
    module = cached(program, target, make)
    if _cited_lines(module).issubset(lines):
        return module
    return cached(json.dumps([program, lines]), target, make)


def _cited_lines(module: Module) -> set[str]:
    assert module.program is not None
    checks = [x for x in statements(module.program.function.body) if isinstance(x, Check)]
    texts = [part for check in checks for part in check.message if isinstance(part, str)]
    return {line for text in texts for line in re.findall(r"\(([^()]+:[0-9]+)\)", text)}
