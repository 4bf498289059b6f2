import ctypes
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tenloom.runtime.support import scratch

MIB = 2**20


def alloc(size):
    address = scratch.allocator()["tenloom_alloc"]
    return ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_int64)(address)(size)


def free(pointer):
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(scratch.allocator()["tenloom_free"])(pointer)


@pytest.mark.parametrize("size", [-1, 2**59, 2**63 - 1])
def test_an_impossible_size_gives_null(size):
    assert alloc(size) is None


def test_a_large_block_comes_back_with_its_pages():
    first = alloc(40 * MIB)
    ctypes.memset(first + 20 * MIB, 7, 1)
    free(first)
    small, second = alloc(2 * MIB), alloc(39 * MIB)
    assert small != first == second
    assert ctypes.string_at(second + 20 * MIB, 1) == b"\7"
    free(small)
    free(second)


def test_threads_that_take_turns_keep_to_their_own_blocks():
    def borrow():
        free(pointer := alloc(300_000))
        return pointer

    threads = [ThreadPoolExecutor(1) for _ in range(8)]
    first, again = ([thread.submit(borrow).result() for thread in threads] for _ in range(2))
    for thread in threads:
        thread.shutdown()
    assert first == again
    assert len(set(first)) > 2  # Now and then, two threads share a list.


def test_live_blocks_are_aligned_and_disjoint_across_threads():
    def churn(mark):
        rng, live = np.random.default_rng(mark), []
        for size in rng.choice([0, 1, 64, 32_640, 32_641, 50_000, 90_000, MIB], 300).tolist():
            live.append((alloc(size), size))
            assert live[-1][0] % 64 == 0
            ctypes.memset(live[-1][0], mark, size)
            while len(live) > rng.integers(8):
                pointer, length = live.pop(0)
                assert ctypes.string_at(pointer, length) == bytes([mark]) * length
                free(pointer)
        for pointer, _ in live:
            free(pointer)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(churn, range(1, 5)))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_what_is_kept_is_bounded():
    def mapped():
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) * 1024 for line in status if "VmSize" in line)

    free(alloc(0))
    before = mapped()
    for pointer in [alloc(size * MIB) for size in [70] * 8 + [300]]:
        free(pointer)
    assert mapped() - before <= 256 * MIB


def test_a_graph_keeps_as_many_workspaces_as_it_has_slots():
    library, word, pointer = scratch.workspaces(), ctypes.c_int64, ctypes.c_void_p
    take = ctypes.CFUNCTYPE(pointer, pointer, word)(library["tenloom_workspace_take"])
    give = ctypes.CFUNCTYPE(None, pointer, word, pointer)(library["tenloom_workspace_return"])
    clear = ctypes.CFUNCTYPE(None, pointer, word)(library["tenloom_workspace_clear"])
    idle = (pointer * (scratch.IDLE_WORKSPACES + 1))()
    taken = [take(idle, 3) for _ in range(scratch.IDLE_WORKSPACES + 9)]
    assert len(set(taken)) == len(taken)
    for workspace in taken:
        give(idle, 3, workspace)
    assert list(idle) == [*taken[: scratch.IDLE_WORKSPACES], None]
    clear(idle, 3)
    assert not any(idle)
