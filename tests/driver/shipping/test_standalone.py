import shutil

import pytest
from helpers.c_programs import CC, output_of
from helpers.every_target import needs_cc
from helpers.shipped_programs import check_gather, gather

import tenloom as tl
from tenloom import te, tir
from tenloom.target.processor import host_processor

GATHER_MAIN = r"""
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>
#include "gather.h"

enum { N = 100000 };
static float x[N], y[N];
static int32_t at[N];

static int wrong(float scale) {
  int count = tl_gather(x, at, scale, y, N, N);
  for (int i = 0; i < N; i++) count += y[i] != scale * (N - 1 - i) + 1;
  return count;
}

int main(void) {
  for (int i = 0; i < N; i++) x[i] = i, at[i] = N - 1 - i;
  printf("wrong %d\n", wrong(2));
#ifdef FORK
  int status;
  if (fork() == 0) _exit(wrong(3) != 0);
  wait(&status);
  if (status) return 1;
#endif
  at[5] = -7;
  int failed = tl_gather(x, at, 1, y, N, N);
  printf("%d %s\n", failed, tenloom_last_error());
  failed = tl_gather(x, at, 1, y, N, -1);
  printf("%d %s\n", failed, tenloom_last_error());
  failed = tl_gather(x, at, 1, y, 1LL << 59, 1);
  printf("%d %s\n", failed, tenloom_last_error());
  return 0;
}
"""


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def check_gather_output(text):
    good, out_of_range, negative, too_large = text.replace("\n  ", " ").splitlines()
    assert good == "wrong 0"
    assert out_of_range.startswith("1 ") and "-7" in out_of_range and "Scaled" in out_of_range
    assert negative == "1 the size 'm' of 'gather' must not be negative, but is -1"
    assert too_large.startswith("1 'gather' cannot allocate 2305843009213")


@needs_cc
def test_a_c_program_links_an_object_and_forks():
    f = tl.build(gather())
    f.save("gather.o")
    f.save("gather.h")
    check_gather_output(output_of(GATHER_MAIN, "gather.o", "-DFORK", TENLOOM_NUM_THREADS="3"))


@needs_cc
def test_one_shared_library_serves_c_and_python(tmp_path):
    f = tl.build(gather())
    f.export_library("libgather.so", cc=CC)
    f.save("gather.h")
    check_gather_output(output_of(GATHER_MAIN, str(tmp_path / "libgather.so")))
    check_gather(tl.runtime.load_module("libgather.so"))


def test_code_for_aarch64_runs_under_an_emulator():
    tools = "aarch64-linux-gnu-gcc", "qemu-aarch64"
    if not all(map(shutil.which, tools)):
        pytest.skip("the cross compiler or qemu-user is not installed")
    target = "llvm -mtriple=aarch64-linux-gnu"
    f = tl.build(gather(target=target), target=target)
    f.save("gather.o")
    f.save("gather.h")
    options = {"compiler": tools[0], "emulator": tools[1:], "TENLOOM_NUM_THREADS": "3"}
    check_gather_output(output_of(GATHER_MAIN, "gather.o", "-static", **options))
    if host_processor().architecture != "aarch64":
        with pytest.raises(tl.TargetError, match=r"aarch64.*cannot run"):
            tl.runtime.load_module("gather.o")


@needs_cc
def test_objects_share_one_pool_of_as_many_threads_as_are_asked_for():
    for name in "first", "second":
        Ids = te.compute(
            (300,),
            lambda i: (
                tir.call_extern("int32", "usleep", 200 + i % 2)
                + tir.call_extern("int64", "pthread_self")
            ),
        )
        s = te.create_schedule(Ids.op)
        s[Ids].parallel(Ids.op.axis[0])
        f = tl.build(s, [Ids], name=name)
        f.save(f"{name}.o")
        f.save(f"{name}.h")
    source = r"""
        #include <stdio.h>
        #include "first.h"
        #include "second.h"
        static void count(void) {
          int64_t ids[600];
          int distinct = tl_first(ids) + tl_second(ids + 300);
          for (int i = 0, j; i < 600; i++) {
            for (j = 0; ids[j] != ids[i]; j++) {}
            distinct += i == j;
          }
          printf("%d\n", distinct);
        }
        int main(void) { count(); tenloom_set_num_threads(1); count(); }
    """
    for setting in {"TENLOOM_NUM_THREADS": "2", "OMP_NUM_THREADS": "1"}, {"OMP_NUM_THREADS": "2,4"}:
        assert output_of(source, "first.o", "second.o", **setting).split() == ["2", "1"]
    assert output_of(source, "first.o", "second.o", OMP_NUM_THREADS="1").split() == ["1", "1"]


@needs_cc
@pytest.mark.parametrize("language", ["c", "c++"])
def test_scalars_of_every_width_and_awkward_names_reach_the_kernel(language):
    if language == "c++" and not shutil.which("c++"):
        pytest.skip("there is no C++ compiler")
    names = {"int": "int8", "class": "uint16", "a b": "bool", "*/ %s": "float64", "I": "int64"}
    scalars = [te.var(name, dtype) for name, dtype in names.items()]
    Total = te.compute((1,), lambda i: sum(x.astype("float64") for x in scalars), name="*/")
    s = te.create_schedule(Total.op)
    f = tl.build([tl.lower(s, [*scalars, Total], name) for name in ("main", "100% printf")])
    f.save("odd.o")
    f.save("odd.h")
    source = r"""
        #include <stdio.h>
        #include "odd.h"
        int main(void) {
          double a, b;
          tl_main(-100, 60000, true, 0.5, 1LL << 40, &a);
          tl__100__printf(1, 2, false, 3, 4, &b);
          printf("%.1f %.1f", a, b);
        }
    """
    compiler = CC if language == "c" else "c++"
    assert output_of(source, "odd.o", compiler=compiler) == f"{2**40 + 59901.5} 10.0"


def test_what_c_cannot_call_has_no_header():
    with pytest.raises(tl.TargetError, match="built for 'llvm'"):
        tl.build(gather(), target="interp").save("f.h")
    tl.register_func("standalone.nothing", lambda: None, override=True)
    A = te.extern((1,), [], lambda *_: tir.call_packed("standalone.nothing"), dtype="float32")
    with pytest.raises(tl.TargetError, match=r"Python function 'standalone\.nothing'"):
        tl.build(te.create_schedule(A.op), [A]).save("f.h")
    with pytest.raises(tl.ArgumentError, match="both be named tl_a_b"):
        tl.build([gather("a.b"), gather("a_b")], target="llvm").save("f.o")
