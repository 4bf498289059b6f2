"""`ir_pass`, whose passes took statements. `build` does all their work, so they change nothing."""

from __future__ import annotations

from typing import Any

from tenloom import tir
from tenloom.compat.lowering import Loops, schedule_to_module
from tenloom.compat.tir.passes import STEPS

__all__ = ["MakeAPI", "StorageFlatten"]


def StorageFlatten(stmt: Any, extern_buffer: Any, cache_line_size: int, *more: object) -> Any:
    """What `ScheduleOps` gave, for `MakeAPI` to call with these buffers for its tensors."""
    return Loops(stmt, stmt.schedule, extern_buffer) if isinstance(stmt, Loops) else stmt


def MakeAPI(body: Any, name: str, api_args: Any, num_unpacked: int, is_restricted: bool) -> Any:
    """The function of a statement."""
    if isinstance(body, Loops):
        return schedule_to_module(body.schedule, api_args, name, body.binds)[name]
    return tir.PrimFunc(api_args, body).with_attr("global_symbol", name)


def __getattr__(name: str) -> Any:
    if name not in STEPS:
        raise AttributeError(name)
    return lambda stmt, *settings: stmt
