"""The intermediate representation: types, expressions, statements, buffers and functions."""

from importlib import import_module
from typing import Any

from tenloom.ir.function import IRModule
from tenloom.ir.ranges import Range
from tenloom.ir.saving.equality import assert_structural_equal, structural_equal
from tenloom.ir.saving.files import load_json, save_json

__all__ = [
    "IRModule",
    "Range",
    "assert_structural_equal",
    "load_json",
    "save_json",
    "structural_equal",
]


def __getattr__(name: str) -> Any:
    """TVM has the passes and two nodes of graphs here."""
    if name == "transform":
        return import_module("tenloom.transform")
    homes = {"GlobalVar": "expr", "Op": "op.base"}
    if name in homes:
        return getattr(import_module(f"tenloom.relax.{homes[name]}"), name)
    raise AttributeError(f"module 'tenloom.ir' has no attribute {name!r}")
