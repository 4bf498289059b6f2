"""Graphs of operators with symbolic shapes, spelled as in TVM's Relax. See docs/graphs.md."""

from tenloom.ir.callees import GlobalVar
from tenloom.relax import analysis, expr_functor, op, saving, transform  # noqa: F401
from tenloom.relax.backend.executable import Executable
from tenloom.relax.backend.vm import VirtualMachine
from tenloom.relax.block_builder import BlockBuilder
from tenloom.relax.building import build, get_pipeline
from tenloom.relax.expr import (
    BindingBlock,
    Call,
    Constant,
    DataflowBlock,
    DataflowVar,
    Expr,
    SeqExpr,
    ShapeExpr,
    Tuple,
    TupleGetItem,
    Var,
    VarBinding,
    const,
)
from tenloom.relax.expr_functor import PyExprMutator, PyExprVisitor
from tenloom.relax.function import Function
from tenloom.relax.op.calls import call_tir
from tenloom.relax.op.calls import prim_value as PrimValue
from tenloom.relax.struct_info import (
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
)

__all__ = [
    "BindingBlock",
    "BlockBuilder",
    "Call",
    "Constant",
    "DataflowBlock",
    "DataflowVar",
    "Executable",
    "Expr",
    "Function",
    "GlobalVar",
    "PrimValue",
    "PyExprMutator",
    "PyExprVisitor",
    "SeqExpr",
    "ShapeExpr",
    "ShapeStructInfo",
    "StructInfo",
    "TensorStructInfo",
    "Tuple",
    "TupleGetItem",
    "TupleStructInfo",
    "Var",
    "VarBinding",
    "VirtualMachine",
    "analysis",
    "build",
    "call_tir",
    "const",
    "expr_functor",
    "get_pipeline",
    "op",
    "transform",
]
