"""The classes of statements and of loop functions, spelled as in TVM."""

from tenloom.ir import stmt as _s
from tenloom.ir.function import Function as _Function
from tenloom.lowering.prim_func import prim_func as _prim_func
from tenloom.tensor.handwritten.builder import evaluate as _evaluate
from tenloom.tir import nodes as _nodes
from tenloom.tir.nodes import node_class as _class

ForKind = _s.LoopKind
Stmt = _class("Stmt", None, _s.Stmt, tuple)
SeqStmt = _class("SeqStmt", _nodes.sequence, tuple)
For = _class("For", _nodes.loop, _s.For)
While = _class("While", _nodes.while_loop, _s.While)
IfThenElse = _class("IfThenElse", _nodes.if_then_else, _s.If)
BufferStore = _class("BufferStore", _nodes.buffer_store, _s.Store)
Evaluate = _class("Evaluate", _evaluate, _s.Evaluate)
LetStmt = _class("LetStmt", _nodes.let_stmt, _s.Let)
AssertStmt = _class("AssertStmt", _nodes.assert_stmt, _s.Check)
Allocate = _class("Allocate", None, _s.Allocate)
AttrStmt = _class("AttrStmt", None)
PrimFunc = _class("PrimFunc", _prim_func, _Function)
