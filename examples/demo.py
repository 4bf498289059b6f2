"""Schedule a matrix product one step at a time, beside NumPy. Then compile a network."""

import sys
import time
import timeit

import numpy as np
from convnet import ConvNet, random_weights
from gemm import register_tile

import tenloom as tl
from tenloom import relax, te

STEPS = (
    "the plain loops",
    "reorder: walk along rows of B",
    "tile, unroll and vectorize",
    "cache_write: sum in registers",
    "cache_read: pack a panel of B",
    "parallel",
)


def scheduled(m, n, depth, steps):
    """The product after the first `steps` steps."""
    A = te.placeholder((m, depth), name="A")
    B = te.placeholder((depth, n), name="B")
    k = te.reduce_axis((0, depth), name="k")
    C = te.compute((m, n), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")
    s = te.create_schedule(C.op)
    i, j = C.op.axis
    if steps == 1:
        s[C].reorder(i, k, j)
    if steps >= 2:
        Sum = s.cache_write(C, "local") if steps >= 3 else C
        i_outer, j_outer, i, j = s[C].tile(i, j, *register_tile())
        s[C].reorder(j_outer, i_outer)
        s[C].unroll(i)
        s[C].vectorize(j)
        if Sum is not C:
            s[Sum].compute_at(s[C], i_outer)
            i, j = Sum.op.axis
            s[Sum].unroll(i)
            s[Sum].vectorize(j)
        s[Sum].reorder(k, i, j)
    if steps >= 4:
        Panel = s.cache_read(B, "global", [Sum])
        s[Panel].compute_at(s[C], j_outer)
        s[Panel].vectorize(Panel.op.axis[1])
    if steps >= 5:
        s[C].parallel(j_outer)
    return s, [A, B, C]


def best_time(run):
    time.sleep(0.3)  # Let the other library's threads go to sleep.
    first = timeit.timeit(run, number=1)
    return min([first, *timeit.repeat(run, number=1, repeat=min(20, int(0.4 / first)))])


def main(m=1021, n=1019, depth=1013):
    rng = np.random.default_rng(0)
    a, b = rng.random((m, depth), dtype="float32"), rng.random((depth, n), dtype="float32")
    c, want = np.empty((m, n), dtype="float32"), a @ b
    numpy_time = best_time(lambda: np.matmul(a, b, out=c))

    def show(label, seconds):
        speed = 2e-9 * m * n * depth / seconds
        print(f"{label:32}{seconds * 1e3:9.2f}{speed:10.1f}{numpy_time / seconds:9.2f}x")

    print(f"C = A @ B in float32, {m} x {n} x {depth}. No tile divides these sizes.")
    print(
        f"NumPy and the last step use all {tl.runtime.num_threads()} threads; the rest use one.\n"
    )
    print(f"{'':32}{'ms':>9}{'GFLOP/s':>10}{'of NumPy':>10}")
    show("NumPy", numpy_time)
    for steps, label in enumerate(STEPS):
        kernel = tl.build(*scheduled(m, n, depth, steps))
        c.fill(np.nan)
        seconds = best_time(lambda: kernel(a, b, c))
        np.testing.assert_allclose(c, want, rtol=1e-4)
        show(label, seconds)
    print("\nEvery result was checked against NumPy's. The schedules are in examples/demo.py.")


def profile_a_network():
    images = np.random.default_rng(0).standard_normal((16, 3, 32, 32), dtype="float32")
    start = time.perf_counter()
    model = tl.compile(relax.transform.BindParams("main", random_weights())(ConvNet), (images,))
    print(
        f"\nexamples/convnet.py, compiled for any batch in {time.perf_counter() - start:.1f} s:\n"
    )
    print(model, model.profile(images), sep="\n\n")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
    profile_a_network()
