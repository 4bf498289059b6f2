"""Graphs of operators with symbolic shapes, spelled as in TVM's Relax. See docs/graphs.md.

The names are in `names`, which is imported when one is first used. So a program that only loads a
built graph imports neither the operators nor the passes.
"""

from functools import cache as _cache
from importlib import import_module as _import
from importlib.util import find_spec as _find_spec
from typing import TYPE_CHECKING
from typing import Any as _Any

if TYPE_CHECKING:
    from tenloom.relax.names import *
else:

    @_cache
    def __getattr__(name: str) -> _Any:
        if name.isidentifier() and _find_spec(f"{__name__}.{name}"):
            return _import(f"{__name__}.{name}")
        if name not in ["__all__", *(names := _import(f"{__name__}.names")).__all__]:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(names, name)

    def __dir__() -> list[str]:
        return __getattr__("__all__")
