"""Harris corners of a 4K image with sliding windows, scheduled by hand here and in Halide."""

from __future__ import annotations

import halide as hl
import numpy as np
from harness import THREADS, best_times, table, threads
from suite_cases import writing
from suite_halide import LANES, TARGET

import tenloom as tl
from tenloom import te

HEIGHT, WIDTH, STRIP = 2160, 3840, 120


def luminance(image, y, x):
    return 0.3125 * image(0, y, x) + 0.5625 * image(1, y, x) + 0.125 * image(2, y, x)


def sobel(at):
    """The slope along the second index of `at`."""
    return (at(0, 2) - at(0, 0) + 2 * (at(1, 2) - at(1, 0)) + at(2, 2) - at(2, 0)) * 0.125


def response(across, down, y, x):
    def summed(a, b):
        terms = [a(y + i, x + j) * b(y + i, x + j) for i in range(3) for j in range(3)]
        return sum(terms[1:], start=terms[0])

    xx, xy, yy = summed(across, across), summed(across, down), summed(down, down)
    return xx * yy - xy * xy - 0.0625 * (xx + yy) * (xx + yy)


def in_tenloom():
    Image = te.placeholder((3, HEIGHT + 4, WIDTH + 4), name="Image")
    Gray = te.compute(Image.shape[1:], lambda y, x: luminance(Image, y, x), name="Gray")
    Across, Down = te.compute(
        (HEIGHT + 2, WIDTH + 2),
        lambda y, x: (
            sobel(lambda i, j: Gray[y + i, x + j]),
            sobel(lambda j, i: Gray[y + i, x + j]),
        ),
        name="Slopes",
    )
    Out = te.compute((HEIGHT, WIDTH), lambda y, x: response(Across, Down, y, x), name="Out")
    s = te.create_schedule(Out.op)
    strips, rows = s[Out].split(Out.op.axis[0], STRIP)
    s[Out].parallel(strips)
    s[Out].vectorize(Out.op.axis[1])
    for tensor in Gray, Across:
        s[tensor].compute_at(s[Out], rows)
        s[tensor].rolling_buffer()
        s[tensor].vectorize(tensor.op.axis[1])
        s[tensor].storage_align(tensor.op.axis[0], LANES, 0)
    return tl.build(s, [Image, Out])


def in_halide(parallel):
    x, y, row = hl.Var("x"), hl.Var("y"), hl.Var("row")
    image, gray, across, down, out = hl.ImageParam(hl.Float(32), 3), *(hl.Func() for _ in range(4))
    gray[x, y] = luminance(lambda c, y, x: image[x, y, c], y, x)
    across[x, y] = sobel(lambda i, j: gray[x + j, y + i])
    down[x, y] = sobel(lambda j, i: gray[x + j, y + i])
    out[x, y] = response(lambda y, x: across[x, y], lambda y, x: down[x, y], y, x)
    out.bound(x, 0, WIDTH).bound(y, 0, HEIGHT).split(y, y, row, STRIP).vectorize(x, LANES)
    for stage in gray, across, down:
        stage.store_at(out, y).compute_at(out, row).vectorize(x, LANES).align_storage(x, LANES)
    across.compute_with(down, x)
    if parallel:
        out.parallel(y)
    return out.compile_to_callable([image], TARGET)


def sides(count):
    image = np.random.default_rng(0).random((3, HEIGHT + 4, WIDTH + 4), "float32")
    kernels = {"tenloom": in_tenloom(), "Halide": in_halide(count > 1)}
    found = {
        name: writing(kernel, image, np.empty((HEIGHT, WIDTH), "float32"))
        for name, kernel in kernels.items()
    }
    np.testing.assert_allclose(found["tenloom"](), found["Halide"](), atol=1e-5)
    return found


def report() -> str:
    rows = []
    for count in THREADS:
        with threads(count):
            ours, theirs = best_times(sides(count)).values()
        rows.append(
            [str(count), f"{ours * 1e3:.2f}", f"{theirs * 1e3:.2f}", f"{theirs / ours:.2f}x"]
        )
    return table(["Threads", "tenloom, ms", "Halide, ms", "Speed-up"], rows)


if __name__ == "__main__":
    print(report())
