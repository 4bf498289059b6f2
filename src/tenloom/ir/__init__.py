"""The intermediate representation: types, expressions, statements, buffers and functions."""

from tenloom.ir import transform
from tenloom.ir.callees import GlobalVar, Op
from tenloom.ir.function import IRModule
from tenloom.ir.ranges import Range
from tenloom.ir.saving.equality import assert_structural_equal, structural_equal
from tenloom.ir.saving.files import load_json, save_json

__all__ = [
    "GlobalVar",
    "IRModule",
    "Op",
    "Range",
    "assert_structural_equal",
    "load_json",
    "save_json",
    "structural_equal",
    "transform",
]
