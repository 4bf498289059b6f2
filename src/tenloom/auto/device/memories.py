"""An accelerator's scopes, and the routes between them that its DMA takes.

The copy intrinsic is the only description of the DMA. So it is offered a sample of each kind of
transfer, and what it declines is planned around.
"""

from __future__ import annotations

from functools import cache

from tenloom.ir import ops
from tenloom.ir.dtype import FLOAT32, INT64, DType
from tenloom.ir.expr import Var
from tenloom.lowering.copies import offered
from tenloom.target import Scope, Target
from tenloom.tensor.handwritten.declared import DeclaredBuffer

GLOBAL = "global"

_STACK = {"local": Scope(32 << 10)}  # Where a device with no scopes keeps its tiles.
_SAMPLE = 64  # Elements each way: a multiple of any likely burst.


class Memories:
    """`home` is the scope for whatever no intrinsic places: the largest that can be stored from."""

    def __init__(self, target: Target) -> None:
        self._target, self.scopes = target, dict(target.kind.scopes) or _STACK
        self.is_asynchronous = target.kind.wait is not None
        self.moves = cache(self._moves)
        largest = sorted(self.scopes, key=lambda name: -self.scopes[name].capacity)
        self.home = next((x for x in largest if self.moves(x, GLOBAL, FLOAT32, 1)), largest[0])

    def route(self, source: str, destination: str, dtype: DType) -> list[str]:
        """Each scope that data is copied to, on its shortest way. Failing that, loops take it."""
        routes, seen = [[source]], set[str]()
        for route in routes:
            for scope in dict.fromkeys([destination, self.home, *self.scopes, GLOBAL]):
                if scope not in seen and self.moves(route[-1], scope, dtype, 1):
                    if scope == destination:
                        return [*route[1:], scope]
                    seen.add(scope)
                    routes.append([*route, scope])
        return [destination]

    def _moves(self, source: str, destination: str, dtype: DType, stride: int) -> bool:
        """Whether the DMA copies rows whose elements are `stride` apart at the source."""
        if self._target.kind.copy is None or source == destination == GLOBAL:
            return False

        def sample(scope: str, *strides: int) -> DeclaredBuffer:
            shape = (ops.const(_SAMPLE, INT64),) * len(strides)
            steps = tuple(ops.const(x, INT64) for x in strides)
            return DeclaredBuffer("sample", dtype, shape, scope, steps, Var("offset", INT64), 1)

        for rank in 2, 1:
            src = sample(source, *[_SAMPLE * max(stride, 1), stride][-rank:])
            dst, pads = sample(destination, *[_SAMPLE, 1][-rank:]), [ops.const(0, INT64)] * rank
            if offered(self._target, src, dst, pads, pads, ops.const(0, dtype)) is not None:
                return True
        return False
