"""The public names of `tenloom.relax`."""

from typing import TYPE_CHECKING

from tenloom.ir.callees import GlobalVar as GlobalVar
from tenloom.relax import analysis as analysis
from tenloom.relax import expr_functor as expr_functor
from tenloom.relax import frontend as frontend
from tenloom.relax import op as op
from tenloom.relax import saving as saving
from tenloom.relax import transform as transform
from tenloom.relax.backend.executable import Executable as Executable
from tenloom.relax.backend.vm import VirtualMachine as VirtualMachine
from tenloom.relax.bindings import BindingBlock as BindingBlock
from tenloom.relax.bindings import DataflowBlock as DataflowBlock
from tenloom.relax.bindings import SeqExpr as SeqExpr
from tenloom.relax.bindings import VarBinding as VarBinding
from tenloom.relax.block_builder import BlockBuilder as BlockBuilder
from tenloom.relax.building import build as build
from tenloom.relax.building import get_pipeline as get_pipeline
from tenloom.relax.closures import If as If
from tenloom.relax.expr import Call as Call
from tenloom.relax.expr import Constant as Constant
from tenloom.relax.expr import DataflowVar as DataflowVar
from tenloom.relax.expr import Expr as Expr
from tenloom.relax.expr import ShapeExpr as ShapeExpr
from tenloom.relax.expr import Tuple as Tuple
from tenloom.relax.expr import TupleGetItem as TupleGetItem
from tenloom.relax.expr import Var as Var
from tenloom.relax.expr import const as const
from tenloom.relax.expr_functor import PyExprMutator as PyExprMutator
from tenloom.relax.expr_functor import PyExprVisitor as PyExprVisitor
from tenloom.relax.function import Function as Function
from tenloom.relax.op import calls as _calls
from tenloom.relax.op.calls import call_tir as call_tir
from tenloom.relax.struct_info import ShapeStructInfo as ShapeStructInfo
from tenloom.relax.struct_info import StructInfo as StructInfo
from tenloom.relax.struct_info import TensorStructInfo as TensorStructInfo
from tenloom.relax.struct_info import TupleStructInfo as TupleStructInfo

PrimValue = _calls.prim_value

if not TYPE_CHECKING:  # A type checker reads the exports from the imports.
    __all__ = [name for name, value in globals().items() if callable(value) and name[0] != "_"]
    __all__ += ["analysis", "expr_functor", "op", "transform"]
