"""The decorators of `tvm.testing`. pytest is imported only by those that need it."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

from tenloom.compat.runtime import device
from tenloom.runtime import Device, enabled

__all__ = [
    "enabled_targets",
    "exclude_targets",
    "fixture",
    "known_failing_targets",
    "main",
    "parameter",
    "parameters",
    "parametrize_targets",
    "requires_gpu",
    "uses_gpu",
]

_TARGETS = "llvm;cuda;opencl"
_FEATURES = ("llvm", "cuda", "nvptx", "opencl", "rocm", "vulkan", "metal", "hexagon", "tensorcore")


def _pytest() -> Any:
    return import_module("pytest")


def _unchanged(function: Any) -> Any:
    return function


def _requiring(*targets: str) -> Callable[[Any], Any]:
    def decorate(test: Any) -> Any:
        if any(map(enabled, targets)):
            return test
        return _pytest().mark.skip(reason=f"needs {' or '.join(targets)}")(test)

    return decorate


uses_gpu = _unchanged
requires_gpu = _requiring("cuda", "opencl")


def __getattr__(name: str) -> Any:
    feature = name.removeprefix("requires_")
    if feature == name or feature not in _FEATURES:
        raise AttributeError(name)
    return _requiring(feature)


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
    return _pytest().fixture(params=values, ids=ids)(_value_of())


def _value_of() -> Callable[[Any], Any]:
    return lambda request: request.param


def parameters(*value_sets: Any, ids: Any = None) -> list[Any]:
    """Fixtures that take their values together, one of `value_sets` at a time."""
    name = f"_parameters_{id(value_sets)}"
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
