"""The text form, spelled as TVMScript: `ir as I`, `tir as T` and `relax as R`."""

from importlib import import_module
from typing import Any

from tenloom.script.definitions import from_source, ir_module

__all__ = ["from_source", "ir", "ir_module", "relax", "tir"]


def __getattr__(name: str) -> Any:
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
