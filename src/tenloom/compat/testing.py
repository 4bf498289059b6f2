"""The decorators of `tvm.testing`. pytest is imported only by those that need it."""

from __future__ import annotations

import inspect
import itertools
import os
import re
import sys
from collections.abc import Callable, Mapping
from functools import partial, reduce
from importlib.util import find_spec
from typing import Any

import numpy as np

from tenloom import build, te, tir
from tenloom.compat.runtime import device
from tenloom.compat.targets import llvm_version_major
from tenloom.runtime import Device, enabled
from tenloom.target import Target
from tenloom.topi.utils import get_const_int

_numbers = itertools.count()
_TARGETS = "llvm;cuda;opencl"
_CPU_FEATURES = {"arm_dot": "dotprod", "x86_avx512": "avx512bw", "x86_vnni": "avx512vnni"}


def _pytest() -> Any:
    import pytest

    return pytest


def _unchanged(function: Any) -> Any:
    return function


class _Requirement:
    """A decorator that skips its test unless the machine has something."""

    def __init__(self, what: str, is_met: Callable[[], bool]) -> None:
        self._what, self._is_met = what, is_met

    def marks(self, support_required: str = "compile-and-run") -> list[Any]:
        is_met = support_required == "optional" or self._is_met()
        return [] if is_met else [_pytest().mark.skip(reason=f"needs {self._what}")]

    def __call__(self, func: Any = None, *, support_required: str = "compile-and-run") -> Any:
        if func is None:
            return partial(self, support_required=support_required)
        return reduce(lambda test, mark: mark(test), self.marks(support_required), func)


uses_gpu = slow = _unchanged
requires_gpu = _Requirement("a GPU", lambda: enabled("cuda") or enabled("opencl"))


def __getattr__(name: str) -> Any:
    """`requires_X`. tenloom lacks whatever is neither a target nor a CPU's feature."""
    what = name.removeprefix("requires_")
    if what == name:
        raise AttributeError(name)
    return _Requirement(what, lambda: enabled(what) or _host_has(what))


def _host_has(what: str) -> bool:
    host = Target("llvm")
    architectures = host.architecture, host.architecture.removesuffix("_64")
    return what in architectures or host.has_feature(_CPU_FEATURES.get(what, ""))


def requires_package(*packages: str) -> _Requirement:
    return _Requirement(" and ".join(packages), lambda: all(map(find_spec, packages)))


def requires_llvm_minimum_version(major_version: int) -> _Requirement:
    return _Requirement(f"LLVM {major_version}", lambda: llvm_version_major() >= major_version)


def requires_cuda_compute_version(major_version: int, minor_version: int = 0) -> _Requirement:
    def is_met() -> bool:
        if not enabled("cuda"):
            return False
        return int(re.sub(r"\D", "", Target("cuda").cpu)) >= 10 * major_version + minor_version

    return _Requirement(f"CUDA compute version {major_version}.{minor_version}", is_met)


def skip_if_32bit(reason: str) -> Callable[[Any], Any]:
    """tenloom runs in 64-bit processes only."""
    return _unchanged


def check_bool_expr_is_true(bool_expr: Any, vranges: Mapping[Any, Any], cond: Any = None) -> None:
    """Fail unless the condition holds for every value of the variables at which `cond` does."""
    claim = bool_expr if cond is None else tir.any(tir.Not(cond), bool_expr)

    def holds(*at: Any) -> Any:
        values = {var: i + span.min for (var, span), i in zip(vranges.items(), at, strict=True)}
        return tir.stmt_functor.substitute(tir.all(claim), values)

    shape = [get_const_int(span.extent) for span in vranges.values()]
    table, truth = te.compute(shape, holds), np.empty(shape, bool)
    build(te.create_schedule(table.op), [table], "llvm")(truth)
    if not truth.all():
        places = zip(vranges.items(), np.argwhere(~truth)[0], strict=True)
        where = ", ".join(f"{var} = {span.min + int(i)}" for (var, span), i in places)
        raise AssertionError(f"{bool_expr} is false at {where}")


def enabled_targets() -> list[tuple[str, Device]]:
    """The targets in the variable TVM_TEST_TARGETS that can run here, each with its device."""
    names = (os.environ.get("TVM_TEST_TARGETS") or _TARGETS).split(";")
    return [(name, device(name)) for name in names if enabled(name)]


def parametrize_targets(*args: Any) -> Any:
    """Run a test for each of these as its `target`, or if none is named, for each enabled one."""
    if len(args) == 1 and callable(args[0]):
        return args[0]
    pytest = _pytest()
    skip = pytest.mark.skip(reason="the target is not enabled")
    cases = [pytest.param(target, marks=() if enabled(target) else skip) for target in args]
    return pytest.mark.parametrize("target", cases) if cases else _unchanged


def exclude_targets(*args: str) -> Callable[[Any], Any]:
    """Leave these kinds of target out of the enabled ones that a test runs for."""

    def decorate(test: Any) -> Any:
        test.excluded_targets = *getattr(test, "excluded_targets", ()), *args
        return test

    return decorate


known_failing_targets = exclude_targets


def parameter(*values: Any, ids: Any = None, by_dict: Any = None) -> Any:
    """A fixture that has each of the values in turn. Assign it to the name that tests ask for."""
    if by_dict is not None:
        ids, values = list(by_dict), tuple(by_dict.values())
    return _pytest().fixture(params=values, ids=ids)(lambda request: request.param)


def parameters(*value_sets: Any, ids: Any = None) -> list[Any]:
    """Fixtures that take their values together, one of `value_sets` at a time."""
    name = f"_parameters_{next(_numbers)}"
    sys._getframe(1).f_globals[name] = parameter(*value_sets, ids=ids)

    def part(position: int) -> Any:
        def value(**given: Any) -> Any:
            return given[name][position]

        keyword = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY)
        value.__signature__ = inspect.Signature([keyword])  # type: ignore[attr-defined]
        return _pytest().fixture(value)

    return [part(position) for position in range(len(value_sets[0]))]


def fixture(func: Any = None, *, cache_return_value: bool = False) -> Any:
    """pytest's fixture, worked out anew for each test."""
    return _pytest().fixture(func)


def main() -> None:
    """Run the tests of the calling file with pytest, and exit."""
    file = sys._getframe(1).f_code.co_filename
    sys.exit(_pytest().main([file, "-p", "tenloom.compat.plugin", *sys.argv[1:]]))
