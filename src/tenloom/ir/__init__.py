"""The intermediate representation: types, expressions, statements, buffers and functions."""

from tenloom.ir.function import IRModule
from tenloom.ir.ranges import Range
from tenloom.ir.saving.equality import structural_equal
from tenloom.ir.saving.files import load_json, save_json

__all__ = ["IRModule", "Range", "load_json", "save_json", "structural_equal"]
