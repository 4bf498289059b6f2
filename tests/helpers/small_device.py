"""A small simulated accelerator: a scratchpad, a DMA engine that pads, and a 16x16x16 unit.

Its three instructions exist twice: in NumPy for the bases "llvm" and "interp", and in C for "c",
where the kernel is one file for a vendor's compiler.
"""

import numpy as np

import tenloom as tl
from tenloom import te, tir

UB = "local.UB"
TILE = 16

VENDOR_C = """
#include <stdint.h>
#include <string.h>

/* Each triple is the padding before, the elements copied, and the padding after. */
static void npu_dma(void *dst, int64_t dst_row, const void *src, int64_t src_row, int64_t size,
                    int64_t top, int64_t rows, int64_t bottom,
                    int64_t left, int64_t columns, int64_t right) {
  for (int64_t i = 0; i < top + rows + bottom; ++i) {
    char *row = (char *)dst + i * dst_row * size;
    memset(row, 0, (size_t)((left + columns + right) * size));
    if (top <= i && i < top + rows && columns > 0) {
      const char *from = (const char *)src + (i - top) * src_row * size;
      memcpy(row + left * size, from, (size_t)(columns * size));
    }
  }
}

static void npu_clear(int32_t *c, int64_t c_row) {
  for (int i = 0; i < 16; ++i) memset(c + i * c_row, 0, 16 * sizeof *c);
}

static void npu_mma(int32_t *c, int64_t c_row, const int8_t *a, int64_t a_row,
                    const int8_t *b, int64_t b_row) {
  for (int i = 0; i < 16; ++i)
    for (int k = 0; k < 16; ++k)
      for (int j = 0; j < 16; ++j) c[i * c_row + j] += a[i * a_row + k] * b[k * b_row + j];
}
"""


@tl.register_func("npu.dma", override=True)
def simulate_dma(dst, src, *pads):
    before, after = pads[: len(pads) // 2], pads[len(pads) // 2 :]
    dst.copyfrom(np.pad(src.numpy(), list(zip(before, after, strict=True))))


@tl.register_func("npu.clear", override=True)
def simulate_clear(c):
    c.copyfrom(np.zeros((TILE, TILE), "int32"))


@tl.register_func("npu.mma", override=True)
def simulate_mma(c, a, b):
    c.copyfrom(c.numpy() + a.numpy().astype("int32") @ b.numpy())


def vendor_call(name, *args):
    ib = tir.ir_builder.create()
    ib.scope_attr(None, "pragma_import_c", VENDOR_C)
    ib.emit(tir.call_extern("void", name, *args))
    return ib.get()


def register(base, capacity=8192):
    """Register the device, and return its name. Its DMA moves rows, and pads with zeros."""

    def dma(src, dst, before, after, value):
        is_dense = src.strides[-1] == 1 and dst.strides[-1] == 1
        if len(dst.shape) > 2 or not is_dense or not value.same_as(tir.const(0, dst.dtype)):
            return None  # The outermost loop stays, and the rest is offered again.
        if base != "c":
            return tir.call_packed("npu.dma", dst, src, *before, *after)
        spans = [(0, 1, 0), *zip(before, src.shape, after, strict=True)][-2:]
        places = dst.access_ptr("w"), dst.strides[0], src.access_ptr("r"), src.strides[0]
        return vendor_call("npu_dma", *places, np.dtype(dst.dtype).itemsize, *spans[0], *spans[1])

    scopes = {UB: tl.target.Scope(capacity, alignment=32)}
    tl.target.register(f"npu-{base}", base=base, scopes=scopes, copy=dma)
    return f"npu-{base}"


def product(m, n, depth):
    A = te.placeholder((m, depth), "int8", name="A")
    B = te.placeholder((depth, n), "int8", name="B")
    k = te.reduce_axis((0, depth), name="k")

    def cell(i, j):
        return te.sum(A[i, k].astype("int32") * B[k, j].astype("int32"), axis=k)

    return A, B, te.compute((m, n), cell, name="C")


def matrix_unit(base):
    """The 16x16x16 unit. It takes whole tiles only, and only from the scratchpad."""

    def instruction(name, *tiles):
        if base != "c":
            return tir.call_packed(f"npu.{name}", *tiles)
        args = [x for tile in tiles for x in (tile.access_ptr("rw"), tile.strides[0])]
        return vendor_call(f"npu_{name}", *args)

    def implement(ins, outs):
        return None, instruction("clear", *outs), instruction("mma", *outs, *ins)

    tensors = product(TILE, TILE, TILE)
    layout = {"scope": UB, "offset_factor": 1}
    binds = {
        t: tir.decl_buffer(t.shape, t.dtype, t.name, strides=[te.var("row"), 1], **layout)
        for t in tensors
    }
    return te.decl_tensor_intrin(tensors[2].op, implement, name="matrix unit", binds=binds)


def on_device(A, B, C, base, rows=TILE):
    """Work out `rows` by 16 of C at a time in the scratchpad, from slabs 16 deep of A and B."""
    s = te.create_schedule(C.op)
    Sum = s.cache_write(C, UB)
    _, j_outer, _, _ = s[C].tile(*s[C].op.axis[-2:], rows, TILE)
    s[Sum].compute_at(s[C], j_outer)
    i, j = s[Sum].op.axis[-2:]
    i_outer, i_inner = s[Sum].split(i, TILE)
    k_outer, k_inner = s[Sum].split(s[Sum].op.reduce_axis[0], TILE)
    s[Sum].reorder(k_outer, i_outer, i_inner, j, k_inner)
    for tensor in (A, B):
        s[s.cache_read(tensor, UB, [Sum])].compute_at(s[Sum], k_outer)
    s[Sum].tensorize(i_inner, matrix_unit(base), tail="pad")
    return s


def thirty_cubed(base):
    """The 30x30x30 product, in eight calls of the unit."""
    A, B, C = product(30, 30, 30)
    return on_device(A, B, C, base), [A, B, C]


def ragged(base):
    """A batch of products, each over its own number of terms."""
    batch, m, n, depth = map(te.var, ("batch", "m", "n", "depth"))
    Lengths = te.placeholder((batch,), "int32", name="Lengths")
    A = te.placeholder((batch, m, depth), "int8", name="A")
    B = te.placeholder((depth, n), "int8", name="B")

    def cell(b, i, j):
        k = te.reduce_axis((0, Lengths[b]), name="k")
        return te.sum(A[b, i, k].astype("int32") * B[k, j].astype("int32"), axis=k)

    C = te.compute((batch, m, n), cell, name="C")
    return on_device(A, B, C, base), [Lengths, A, B, C]


def run_time_tile(base):
    """A product of any size. Each call says how many rows to keep in the scratchpad."""
    rows = te.var("rows")
    A, B, C = product(*map(te.var, ("m", "n", "depth")))
    return on_device(A, B, C, base, rows), [A, B, C, rows]
