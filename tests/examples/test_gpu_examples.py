"""The seven GPU kernels, at prime and symbolic sizes, on every target that can take them."""

from dataclasses import replace
from functools import cache

import pytest
from helpers import gpu_references, gpus
from helpers.arrays import stale
from numpy.testing import assert_allclose

import tenloom as tl
from tenloom import te
from tenloom.ir.gpu import Barrier
from tenloom.ir.visit import rewrite_statements, statements

# Each has a full block and a partial one.
SIZES = {
    "add": (1031,),
    "gemm": (11, 17, 7),
    "row_sum": (3, 131),
    "softmax": (3, 131),
    "cumulative_sum": (3, 263),
    "convolution": (2, 11, 13, 5),
    "csr_times_dense": (5, 13, 7, 37),
}
OPTIONS = {"gemm": {"threads": 2, "each": 2, "step": 3}}

kernels = pytest.mark.parametrize("name", SIZES)
forms = pytest.mark.parametrize("form", ["prime", "symbolic"])


@cache
def lowered(name, form, target):
    types = ["int32", "int64"] * 2
    sizes = [
        te.var(f"n{k}", types[k]) if form == "symbolic" else x for k, x in enumerate(SIZES[name])
    ]
    schedule = gpu_references.EXAMPLES[name](*sizes, **OPTIONS.get(name, {}))
    return tl.lower(*schedule, target=target)["main"]


def check(name, function, target):
    inputs, expected = getattr(gpu_references, name)(*SIZES[name])
    module, result = tl.build(function, target=target), stale(expected.shape)
    if target == "opencl":
        result = gpus.run(module, *inputs, result)[-1]
    else:
        module(*inputs, result)
    assert_allclose(result, expected, rtol=1e-5 if name == "softmax" else 0)


def without_the_first_barrier(function):
    """It is the one that keeps the next channel's fetch from overtaking this one's readers."""
    first = next(x for x in statements(function.body) if isinstance(x, Barrier))
    body = rewrite_statements(function.body, lambda x: () if x is first else (x,))
    return replace(function, body=body)


@kernels
@forms
@pytest.mark.parametrize("target", ["interp", "opencl"])
@pytest.mark.slow
def test_a_kernel_gives_numpys_answer(name, form, target):
    check(name, lowered(name, form, target), target)


def test_idle_threads_stay_idle_after_a_loop_of_barriers():
    """Optimizing, PoCL ran the last guard as the first thread did, and wrote out of range."""
    sizes = 2, 5, 11, 3
    inputs, expected = gpu_references.convolution(*sizes)
    module = tl.build(*gpu_references.EXAMPLES["convolution"](*sizes), "opencl")
    assert_allclose(gpus.run(module, *inputs, stale(expected.shape))[-1], expected, rtol=0)


def test_oclgrind_finds_no_race_in_any_kernel():
    assert gpus.oclgrind("-m", "pytest", "-q", __file__, "-k", "numpys_answer and opencl") == ""


@gpus.needs_nvrtc
@kernels
@forms
def test_nvrtc_compiles_a_kernel(name, form):
    assert ".entry" in gpus.ptx(tl.build(lowered(name, form, "cuda"), target="cuda"))


@kernels
@forms
@pytest.mark.parametrize(("target", "magic"), [("nvptx", b".entry"), ("rocm", b"\x7fELF")])
def test_llvm_verifies_and_compiles_a_kernel(name, form, target, magic):
    function = lowered(name, form, target)
    assert magic in tl.build(function, target=target).imported_modules[0].object_code


@pytest.mark.parametrize("name", ["add", "row_sum", "csr_times_dense"])
def test_a_kernel_that_was_lowered_for_no_target_builds_for_any(name):
    function = lowered(name, "prime", "llvm")
    for target in ("cuda", "nvptx", "rocm"):
        assert "main_kernel" in tl.build(function, target=target).get_source()
    check(name, function, "opencl")


def test_the_interpreter_reports_a_missing_barrier():
    racing = without_the_first_barrier(lowered("convolution", "prime", "interp"))
    with pytest.raises(tl.BoundsError, match=r"(?s)race on .*Patch.*It is read .* and written"):
        check("convolution", racing, "interp")


def test_oclgrind_reports_a_missing_barrier():
    script = f"""if True:
        import contextlib, runpy
        tests = runpy.run_path({__file__!r})
        function = tests["lowered"]("convolution", "prime", "opencl")
        racing = tests["without_the_first_barrier"](function)
        with contextlib.suppress(AssertionError):
            tests["check"]("convolution", racing, "opencl")
    """
    assert "data race at local memory" in gpus.oclgrind("-c", script)
