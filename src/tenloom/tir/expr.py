"""The classes of expressions, spelled as in TVM."""

from tenloom.ir import expr as _e
from tenloom.ir import ops as _ops
from tenloom.ir.expr import FloatImm as FloatImm
from tenloom.ir.expr import IntImm as IntImm
from tenloom.ir.expr import SizeVar as SizeVar
from tenloom.ir.expr import Var as Var
from tenloom.ir.foreign import ForeignCall as _ForeignCall
from tenloom.tensor import reduction as _reduction
from tenloom.tensor.axis import IterVar as IterVar
from tenloom.tensor.handwritten import calls as _calls
from tenloom.tir import nodes as _nodes
from tenloom.tir.nodes import node_class as _class

PrimExpr = _e.Expr
Reduce = _reduction.Reduce
CommReducer = _reduction.Combiner
Add = _class("Add", _ops.add, _e.Add)
Sub = _class("Sub", _ops.subtract, _e.Sub)
Mul = _class("Mul", _ops.multiply, _e.Mul)
Div = _class("Div", _ops.truncdiv, _e.Div)
Mod = _class("Mod", _ops.truncmod, _e.Mod)
FloorDiv = _class("FloorDiv", _ops.floordiv, _e.FloorDiv)
FloorMod = _class("FloorMod", _ops.floormod, _e.FloorMod)
Min = _class("Min", _ops.minimum, _e.Min)
Max = _class("Max", _ops.maximum, _e.Max)
EQ = _class("EQ", _ops.equal, _e.EQ)
NE = _class("NE", _ops.not_equal, _e.NE)
LT = _class("LT", _ops.less, _e.LT)
LE = _class("LE", _ops.less_equal, _e.LE)
GT = _class("GT", lambda a, b: _ops.less(b, a))
GE = _class("GE", lambda a, b: _ops.less_equal(b, a))
And = _class("And", lambda a, b: _ops.all_of(a, b), _e.And)
Or = _class("Or", lambda a, b: _ops.any_of(a, b), _e.Or)
Not = _class("Not", _ops.logical_not, _e.Not)
Cast = _class("Cast", _ops.cast, _e.Cast)
Select = _class("Select", _nodes.select, _e.Select)
Ramp = _class("Ramp", _calls.ramp, _e.Ramp)
Broadcast = _class("Broadcast", _calls.broadcast, _e.Broadcast)
Shuffle = _class("Shuffle", _calls.shuffle)
Let = _class("Let", _nodes.let)
Call = _class(
    "Call", lambda dtype, op, args: _calls.call_intrin(dtype, op, *args), _e.Call, _ForeignCall
)
BufferLoad = _class("BufferLoad", _nodes.buffer_load, _e.Load)
ProducerLoad = _class("ProducerLoad", lambda producer, indices: producer(*indices), _e.Read)
