"""What the statements and expressions of one kernel share."""

from __future__ import annotations

from tenloom.codegen.c.dialect import Dialect
from tenloom.codegen.c.foreign import ForeignCalls
from tenloom.codegen.c.lanes import Lanes
from tenloom.codegen.c.names import Names
from tenloom.codegen.c.operations import Operations
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import Var
from tenloom.ir.foreign import ForeignCall
from tenloom.ir.function import Function


class FunctionState:
    def __init__(self, function: Function, dialect: Dialect) -> None:
        self.dialect = dialect
        self.operations = Operations(dialect)
        self.foreign = ForeignCalls(function, dialect)
        self.lanes = Lanes()
        self.names = Names([*self.foreign.reserved, *dialect.reserved])
        self.failure = Var("failure")
        self.on_heap: list[Buffer] = []
        self.exits = 0
        self.way_out = ["return 1;"]
        self._sites = {self.lanes.of(x): n for n, x in enumerate(self.foreign.python_calls)}

    def site(self, call: ForeignCall) -> int:
        """The number by which the runtime knows the scalar form of a call to Python."""
        return self._sites[call]

    def declared(self, var: Var) -> str:
        """Name a variable, and give its declaration. A vector is an array of its lanes."""
        if var.dtype.lanes == 1:
            return self.dialect.variable(var.dtype, self.names.bind(var))
        name = self.names.bind(self.lanes.memory(var))
        return self.dialect.variable(var.dtype, f"{name}[{var.dtype.lanes}]")

    def release(self, buffer: Buffer) -> str:
        return f"free({self.names.read(self.lanes.memory(buffer))});"

    def give_up(self) -> list[str]:
        """Statements that leave the kernel once the failure is recorded."""
        self.exits += 1
        return [*map(self.release, reversed(self.on_heap)), *self.way_out]
