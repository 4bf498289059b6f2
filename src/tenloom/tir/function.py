"""The class of loop functions, spelled as in TVM."""

from tenloom.ir.function import Function as _Function
from tenloom.lowering.prim_func import prim_func as _prim_func
from tenloom.tir.nodes import node_class as _class

PrimFunc = _class("PrimFunc", _prim_func, _Function)

__all__ = ["PrimFunc"]
