"""The classes of statements, spelled as in TVM."""

from tenloom.ir import stmt as _s
from tenloom.ir.stmt import LoopKind as ForKind
from tenloom.tensor.builder import Body as _Body
from tenloom.tensor.builder import evaluate as _evaluate
from tenloom.tir import nodes as _nodes
from tenloom.tir.nodes import node_class as _class

Stmt = _class("Stmt", None, _s.Stmt, _Body, tuple)
SeqStmt = _class("SeqStmt", _nodes.sequence, _Body, tuple)
For = _class("For", _nodes.loop, _s.For)
While = _class("While", _nodes.while_loop, _s.While)
IfThenElse = _class("IfThenElse", _nodes.if_then_else, _s.If)
BufferStore = _class("BufferStore", _nodes.buffer_store, _s.Store)
Evaluate = _class("Evaluate", _evaluate, _s.Evaluate)
LetStmt = _class("LetStmt", _nodes.let_stmt, _s.Let)
AssertStmt = _class("AssertStmt", _nodes.assert_stmt, _s.Check)
Allocate = _class("Allocate", None, _s.Allocate)
AttrStmt = _class("AttrStmt", None)

__all__ = [
    "Allocate",
    "AssertStmt",
    "AttrStmt",
    "BufferStore",
    "Evaluate",
    "For",
    "ForKind",
    "IfThenElse",
    "LetStmt",
    "SeqStmt",
    "Stmt",
    "While",
]
