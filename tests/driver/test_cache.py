import os
import signal
import stat
import subprocess
import sys

import pytest
from helpers.shipped_programs import check_gather, gather

import tenloom as tl
from tenloom.driver import cache
from tenloom.driver.shipping.records import restore
from tenloom.target import Target


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TENLOOM_CACHE_DIR", str(tmp_path))
    return tmp_path / "kernels"


@pytest.fixture(scope="module")
def kernel():
    return tl.build(gather())


def cached(program, target, make):
    entry = cache.CacheEntry(program, target)
    if record := entry.read():
        return restore(record)
    entry.write((module := make()).to_record())
    return module


@pytest.fixture
def misses(kernel):
    """Whether asking for a program has to build it."""

    def ask(program, target="llvm"):
        builds = []
        check_gather(cached(program, Target(target), lambda: builds.append(1) or kernel))
        return bool(builds)

    return ask


def test_the_key_is_the_program_the_target_and_the_compiler(misses, folder, monkeypatch):
    assert [misses("a"), misses("a"), misses("b"), misses("a", "c")] == [True, False, True, True]
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    monkeypatch.setattr(cache, "_compiler_stamp", lambda: "another version")
    assert misses("a")


@pytest.mark.parametrize(
    "damage",
    [lambda x: b"", lambda x: x[:-1], lambda x: x[:900] + bytes(50) + x[950:], lambda x: x + x],
)
def test_a_damaged_entry_is_built_again(damage, misses, folder):
    misses("a")
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [misses("a"), misses("a")] == [True, False]


def test_an_entry_under_another_name_is_not_trusted(misses, folder):
    misses("a")
    (first,) = folder.iterdir()
    misses("b")
    (second,) = set(folder.iterdir()) - {first}
    first.replace(second)
    assert misses("b")


def test_the_least_recently_used_entries_go_first(misses, folder, monkeypatch):
    misses("a")
    (first,) = folder.iterdir()
    monkeypatch.setenv("TENLOOM_CACHE_MB", f"{2.5 * first.stat().st_size / 1e6:f}")
    misses("b")
    for entry in folder.iterdir():
        os.utime(entry, (0, 1 if entry == first else 2))
    assert [misses("a"), misses("c")] == [False, True]
    assert len([*folder.iterdir()]) == 2
    assert [misses("a"), misses("c"), misses("b")] == [False, False, True]


def test_few_builds_list_the_entries_and_the_limit_always_holds(misses, folder, monkeypatch):
    misses("first")
    limit = 100 * next(folder.iterdir()).stat().st_size
    monkeypatch.setenv("TENLOOM_CACHE_MB", f"{limit / 1e6:f}")
    scans, scan, kernel = [], cache.cached_files, cached("first", Target("llvm"), None)
    monkeypatch.setattr(cache, "cached_files", lambda: scans.append(n) or scan())
    for n in range(130):
        cached(str(n), Target("llvm"), lambda: kernel)
        assert sum(entry.stat().st_size for entry in folder.iterdir()) <= limit
    assert 1 <= len(scans) <= 3 and scans[0] >= 98


@pytest.mark.parametrize("ledger", [None, b"", b"\xff 1", b"1 1"])
def test_entries_that_the_ledger_lacks_count_towards_the_limit(ledger, misses, folder, monkeypatch):
    monkeypatch.setenv("TENLOOM_CACHE_MB", "1")
    misses("a")
    (copied := folder / f"{'0' * 64}.kernel").write_bytes(bytes(10**6))
    os.utime(folder, (0, 0))  # The clock may not have ticked since the last entry.
    if ledger is not None:
        folder.with_suffix(".size").write_bytes(ledger)
    assert misses("b") and not copied.exists() and not misses("b")


def test_a_limit_of_zero_keeps_nothing(misses, folder, monkeypatch):
    monkeypatch.setenv("TENLOOM_CACHE_MB", "0")
    assert misses("a") and not folder.exists()


def test_a_folder_that_cannot_be_made_costs_only_a_warning(misses, folder):
    folder.write_text("in the way")
    with pytest.warns(RuntimeWarning, match="TENLOOM_CACHE_DIR"):
        assert misses("a")


SCRIPT = """
import os, pathlib, sys, numpy as np, tenloom as tl
if sys.argv[1] == "die":
    pathlib.Path.replace = lambda *_: os.kill(os.getpid(), 9)
if sys.argv[1] == "read":
    import tenloom.auto.building.kernels
    tenloom.auto.building.kernels.scheduled_function = None
for n in 2, 3:
    assert tl.jit(lambda A: A * 3)(np.ones(n)).sum() == 3 * n
"""


def test_processes_share_a_folder_in_which_a_writer_was_killed(folder):
    def start(role):
        return subprocess.Popen([sys.executable, "-c", SCRIPT, role])

    assert start("die").wait() == -signal.SIGKILL
    (draft,) = folder.iterdir()
    os.utime(draft, (0, 0))
    assert [process.wait() for process in [start("write"), start("write")]] == [0, 0]
    assert [path.suffix for path in folder.iterdir()] == [".kernel"] * 2
    assert start("read").wait() == 0
