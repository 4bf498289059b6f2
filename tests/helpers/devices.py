"""A simulated accelerator whose DMA ends each transfer as late as it may, and a product on it."""

import math
from collections import Counter, defaultdict, deque
from threading import get_ident

import numpy as np
from helpers.loop_intrinsics import strided

import tenloom as tl
from tenloom import te, tir

UB, LEFT, RIGHT = "local.UB", "local.L0A", "local.L0B"


class Device:
    """Registers the target "device". `transfers` counts those made, by source and destination.

    Time is in `cycles`: `busy` of them in the unit. Each route moves `bandwidth` bytes a cycle, and
    a transfer ends `latency` cycles after that. `is_impatient` makes every wait return at once.
    """

    bandwidth, latency, is_impatient = 64, 8, False

    def __init__(self, base="interp", capacity=1 << 16, most_axes=9, tile=4, blocks=False):
        self.transfers, self.calls, self.tile = Counter(), Counter(), tile
        self.most_axes, self.cycles, self.busy = most_axes, 0, 0
        self.queues, self.free_at = defaultdict(deque), Counter()
        for name in ("start", "finish", "multiply", "clear"):
            tl.register_func(f"device.{name}", getattr(self, name), override=True)
        scopes = {name: tl.target.Scope(capacity, 32) for name in (UB, LEFT, RIGHT)}
        dma = {"copy": self.issue} if blocks else {"issue": self.issue, "wait": self.wait}
        tl.target.register("device", base=base, scopes=scopes, **dma)
        self.blocks = blocks

    def issue(self, src, dst, before, after, value):
        if len(dst.shape) <= self.most_axes:
            route = src.scope(), dst.scope()
            return tir.call_packed("device.start", *route, src, dst, value, *before, *after)

    def wait(self, source, destination, pending):
        return tir.call_packed("device.finish", source, destination, pending)

    def start(self, source, destination, src, dst, value, *pads):
        route = source, destination
        self.transfers[route] += 1
        size = math.prod(dst.shape) * 4
        self.free_at[route] = max(self.free_at[route], self.cycles) + size / self.bandwidth
        widths = list(zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True))
        self.queues[get_ident(), *route].append(
            (self.free_at[route] + self.latency, src, dst, widths, value)
        )
        if self.blocks:
            self.finish(source, destination, 0)

    def finish(self, source, destination, pending):
        queue = self.queues[get_ident(), source, destination]
        while len(queue) > pending and not self.is_impatient:
            end, src, dst, widths, value = queue.popleft()
            self.cycles = max(self.cycles, end)
            dst.copyfrom(np.pad(src.numpy(), widths, constant_values=value))

    def multiply(self, c, a, b):
        self.calls["multiply"] += 1
        self.cycles, self.busy = self.cycles + self.tile, self.busy + self.tile
        with np.errstate(all="ignore"):
            c.copyfrom(c.numpy() + (a.numpy()[:, :, None] * b.numpy()).sum(1))

    def clear(self, c):
        self.calls["clear"] += 1
        c.copyfrom(np.zeros(c.shape, "float32"))

    def unit(self):
        tensors = product(self.tile, self.tile, self.tile)
        binds = {x: strided(x, scope=y) for x, y in zip(tensors, (LEFT, RIGHT, UB), strict=True)}

        def implement(ins, outs):
            clear = tir.call_packed("device.clear", *outs)
            return None, clear, tir.call_packed("device.multiply", *outs, *ins)

        return te.decl_tensor_intrin(tensors[2].op, implement, "unit", binds)


def product(m, n, depth):
    A, B = te.placeholder((m, depth), name="A"), te.placeholder((depth, n), name="B")
    k = te.reduce_axis((0, depth), name="k")
    return A, B, te.compute((m, n), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")


class Blocked:
    """`max(A @ B - 1, 0)` in blocks of `block` tiles a side, through two levels of caches."""

    def __init__(self, device, sizes, block=2):
        A, B, C = product(*sizes)
        D = te.compute(C.shape, lambda i, j: te.max(C[i, j] - 1, 0), name="D")
        s, tile = te.create_schedule(D.op), device.tile
        self.schedule, self.args = s, [A, B, D]
        self.result, self.total = s[s.cache_write(D, UB)], s[C]
        blocks = [s.cache_read(x, UB, [C]) for x in (A, B)]
        tiles = [s.cache_read(x, y, [C]) for x, y in zip(blocks, (LEFT, RIGHT), strict=True)]
        self.blocks, self.tiles = [s[x] for x in blocks], [s[x] for x in tiles]
        s[C].set_scope(UB)
        self.rows, self.columns, _, _ = s[D].tile(*s[D].op.axis, tile * block, tile * block)
        io, jo, i, j = s[C].tile(*C.op.axis, tile, tile)
        ko, k = s[C].split(C.op.reduce_axis[0], tile)
        self.outer, self.inner = s[C].split(ko, block)
        s[C].reorder(self.outer, self.inner, io, jo, i, j, k)
        s[C].tensorize(i, device.unit(), tail="pad")
        for stage in self.result, self.total:
            stage.compute_at(s[D], self.columns)
        for stages, loop in (self.blocks, self.outer), (self.tiles, self.inner):
            for stage in stages:
                stage.compute_at(s[C], loop)

    def pipeline(self, depth=2):
        for stage in self.result, *self.blocks, *self.tiles:
            stage.pipeline(depth)
        return self

    def build(self):
        return tl.build(self.schedule, self.args, "device")
