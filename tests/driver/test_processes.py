"""Threads, forks, fresh processes and exits, in the middle of building and calling."""

from helpers.runtime_programs import run_script

PRELUDE = """
import multiprocessing, signal, threading
from concurrent.futures import ThreadPoolExecutor
import tenloom as tl
from helpers.shipped_programs import check_gather, gather

def work(_=None):
    check_gather(tl.build(gather()))
"""


def test_eight_threads_make_their_first_builds_and_calls_at_once():
    script = """
import numpy as np
sys.setswitchinterval(1e-5)
start, shared = threading.Barrier(8), tl.jit(lambda A, n: tl.topi.sum(A * n, axis=1))

def both(n):
    start.wait()
    work()
    return {float(shared(np.ones((512, 512), "f"), n % 2 + 1).sum()) for _ in range(20)}

print([*ThreadPoolExecutor(8).map(both, range(8))] == [{2**18}, {2**19}] * 4)
"""
    assert run_script(PRELUDE + script, TENLOOM_NUM_THREADS="3") == "True"


def test_a_fork_and_an_exit_are_clean_while_another_thread_builds():
    script = """
import time
from llvmlite import binding

def keep_building():
    while True:
        work()

def in_llvm():
    entered.set()
    time.sleep(0.002)

work()
entered = threading.Event()
binding.ffi.register_lock_callback(in_llvm, lambda: None)
threading.Thread(target=keep_building, daemon=True).start()
for _ in range(3):
    entered.clear()
    entered.wait()
    if (child := os.fork()) == 0:
        signal.alarm(20)
        work()
        os._exit(0)
    print(os.waitpid(child, 0)[1], end="")
"""
    assert run_script(PRELUDE + script) == "000"


def test_a_kernel_is_sent_to_fresh_processes_after_the_pool_has_started():
    script = """
import numpy as np
kernel, y = tl.build(gather()), np.zeros(10**6, "f")
kernel(np.ones(1, "f"), np.zeros(10**6, "i"), 1.0, y)
for method in "spawn", "fork":
    child = multiprocessing.get_context(method).Process(target=check_gather, args=[kernel])
    child.start()
    child.join()
    print(child.exitcode, end="")
"""
    assert run_script(PRELUDE + script, TENLOOM_NUM_THREADS="2") == "00"


def test_large_scratch_in_a_parallel_loop_needs_no_large_stack():
    script = """
import numpy as np
from tenloom import te
threading.stack_size(256 * 1024)
A = te.placeholder((8,), "int32")
Row = te.compute((8, 2**22), lambda i, j: A[i] + j)
k = te.reduce_axis((0, 2**22))
Peak = te.compute((8,), lambda i: te.max(Row[i, k] + Row[i, 2**22 - 1 - k], axis=k))
s = te.create_schedule(Peak.op)
s[Row].set_scope("local")
s[Row].compute_at(s[Peak], Peak.op.axis[0])
s[Peak].parallel(Peak.op.axis[0])
a, peak = np.arange(8, dtype="i"), np.zeros(8, "i")
ThreadPoolExecutor().submit(tl.build(s, [A, Peak]), a, peak).result()
print((peak == 2 * a + 2**22 - 1).all())
"""
    assert run_script(PRELUDE + script, TENLOOM_NUM_THREADS="2") == "True"


def test_every_process_writes_the_same_files():
    script = """
import hashlib, pickle
from tenloom import te, topi
if os.environ["PYTHONHASHSEED"] == "2":
    work()  # Nor may it matter what was built before.
A, B = te.placeholder((te.var("m"), 24), name="A"), te.placeholder((24, 9), name="B")
args = [A, B, topi.nn.softmax(topi.matmul(A, B))]
s = tl.autoschedule(args[-1])
texts = str(s), tl.build(s, args, "c").get_source(), tl.explain_bounds(s)._repr_html_()
for data in *map(str.encode, texts), pickle.dumps(tl.build(s, args)):
    print(hashlib.sha256(data).hexdigest())
"""
    first, second = (run_script(PRELUDE + script, PYTHONHASHSEED=x) for x in "12")
    assert first == second


def test_a_kernel_loads_while_the_process_holds_a_huge_array():
    """One free page lies above the array, so a loader that maps sections one by one splits them."""
    script = """
        import ctypes, mmap
        import numpy as np, tenloom as tl
        from tenloom import te

        def kernel(c):
            A = te.placeholder((64,))
            B = te.compute((64,), lambda i: A[i] * c + 0.25)
            return tl.build(te.create_schedule(B.op), [A, B])

        def address(page):
            return ctypes.addressof(ctypes.c_char.from_buffer(page))

        a, b = np.ones(64, "float32"), np.zeros(64, "float32")
        first, data, pages = kernel(1.5), np.empty(3 << 30, "uint8"), []
        while not pages or address(pages[-1]) > data.ctypes.data:
            pages.append(mmap.mmap(-1, 4096))
        pages[0].close()
        kernel(2.5)(a, b)
        print((b == 2.75).all())
    """
    assert run_script(script) == "True"
