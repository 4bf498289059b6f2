"""One LLVM function while it is written: what its names mean, and how it fails."""

from __future__ import annotations

from collections.abc import Sequence

from tenloom.codegen.llvm.builder import Builder, Module
from tenloom.codegen.llvm.memory.accesses import Memory
from tenloom.codegen.llvm.values import I1, I64, PTR, VOID, Value, constant
from tenloom.errors import InternalError
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import Var

_RELEASE = (
    "declare void @tenloom_free(ptr) nounwind",
    """define internal void @tenloom.release(ptr %memory) noinline nounwind {
  %missing = icmp eq ptr %memory, null
  br i1 %missing, label %done, label %free
free:
  call void @tenloom_free(ptr %memory)
  br label %done
done:
  ret void
}""",
)


class StackFrame:
    """The kernel, or a part of it that captures the names of `outer` as it meets them."""

    def __init__(self, module: Module, outer: StackFrame | None = None) -> None:
        self.code = Builder(module)
        self.outer = outer
        self.failure = Value(PTR, "%failure")
        self.is_narrow = False  # Whether every index is known to fit 32 bits.
        self.streams = False  # Whether it has stores that bypass the caches.
        self.variables: dict[Var, Value] = {}
        self.buffers: dict[Buffer, Memory] = {}
        self.captures: dict[Var | Buffer, tuple[Value, Value]] = {}  # Outside, then inside.
        self._held: list[Value] = []
        self._exits: dict[tuple[Value, ...], str] = {}

    def variable(self, var: Var) -> Value:
        if var in self.variables:
            return self.variables[var]
        if self.outer is None:
            raise InternalError(f"variable {var.name!r} is not bound")
        return self._capture(var, self.outer.variable(var))

    def memory(self, buffer: Buffer) -> Memory:
        if buffer in self.buffers:
            return self.buffers[buffer]
        if self.outer is None:
            raise InternalError(f"buffer {buffer.name!r} is not allocated")
        return Memory(self._capture(buffer, self.outer.memory(buffer).pointer))

    def _capture(self, name: Var | Buffer, outside: Value) -> Value:
        if outside.is_constant:
            return outside
        if name not in self.captures:
            self.captures[name] = outside, self.code.fresh(outside.type, name.name)
        return self.captures[name][1]

    def hold(self, pointer: Value) -> None:
        """Own heap memory, or null. A failure frees it unless `release` has."""
        self._held.append(pointer)

    def release(self, pointer: Value) -> None:
        self._held.remove(pointer)
        self._free(pointer)

    def succeed(self) -> None:
        # Such stores are not ordered with others, like the one that says a task is done.
        if self.streams and self.code.target.architecture == "x86_64":
            self.code.call(VOID, "@llvm.x86.sse.sfence")
        elif self.streams:
            self.code.write("fence seq_cst")
        self.code.write("ret i32 0")

    def fail(self, reason: int, values: Sequence[Value]) -> None:
        """Leave with a failure. Of all the threads that fail, the first one records why."""
        code, claim = self.code, constant(I64, reason)
        outcome = code.label("claim")
        code.write(f"%{outcome} = cmpxchg {self.failure}, i64 0, {claim} monotonic monotonic")
        with code.when(code.emit(I1, f"extractvalue {{i64, i1}} %{outcome}, 1")):
            for slot, value in enumerate(values, 1):
                code.store(value, code.element_pointer(self.failure, I64, slot), 8)
        self.leave()

    def require_success(self, status: Value) -> None:
        """Leave if a callee failed. It has recorded why."""
        with self.code.unless(self.code.compare("eq", status, 0)):
            self.leave()

    def leave(self) -> None:
        """Free what is held and return non-zero. Exits share the blocks that free."""
        held = tuple(self._held)
        while held not in self._exits:
            label = self._exits[held] = self.code.label("leave")
            self.code.jump(label)
            self.code.start(label)
            if not held:
                self.code.write("ret i32 1")
                return
            self._free(held[-1])
            held = held[:-1]
        self.code.jump(self._exits[held])

    def _free(self, pointer: Value) -> None:
        self.code.module.include(*_RELEASE)
        self.code.call(VOID, "@tenloom.release", pointer)
