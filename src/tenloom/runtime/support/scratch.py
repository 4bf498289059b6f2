"""Scratch memory: the allocator in `scratch.ll`, and graphs' workspaces in `workspace.ll`."""

import os

from tenloom.runtime.support import jit

_ALLOCATOR_SYMBOLS = "tenloom_alloc", "tenloom_free", "tenloom_discard"
WORKSPACE_SYMBOLS = (
    "tenloom_workspace_take",
    "tenloom_workspace_return",
    "tenloom_workspace_clear",
    "tenloom_reserve",
)
IDLE_WORKSPACES = 64  # As many as `workspace.ll` keeps for one graph.


@jit.once
def allocator() -> jit.Library:
    """The library that exports `tenloom_alloc` and `tenloom_free`."""
    library = jit.load_support("scratch.ll", [*_ALLOCATOR_SYMBOLS, "tenloom_scratch_reset"])
    os.register_at_fork(after_in_child=jit.procedure(library["tenloom_scratch_reset"]))
    return library


@jit.once
def workspaces() -> jit.Library:
    """The library that exports the `WORKSPACE_SYMBOLS`."""
    imports = {symbol: allocator()[symbol] for symbol in _ALLOCATOR_SYMBOLS}
    return jit.load_support("workspace.ll", WORKSPACE_SYMBOLS, imports=imports)
