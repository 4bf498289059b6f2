"""`jit` itself.

A call is looked up three times, each slower and more general than the last: a plan by its exact
shapes, a kernel by its form, and machine code on disk by its definition. Before all those, native
code tries whether it is like one of the last few.
"""

from __future__ import annotations

import inspect
import sys
import warnings
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial, update_wrapper
from types import MethodType
from typing import Any

from numpy import ndarray

from tenloom.auto.building.kernels import build_kernels
from tenloom.auto.tuning.log import LogName, log_path
from tenloom.errors import ArgumentError, diagnosis
from tenloom.frontend.jit.arrays import (
    FLOATS,
    KEY_MAKERS,
    METHOD_OWNERS,
    constant_key,
    is_array,
    is_keyed_by_address,
)
from tenloom.frontend.jit.forms import Call, Fixed
from tenloom.frontend.jit.guards import Guard, Guards, Unguarded
from tenloom.frontend.jit.kernels import Kernel
from tenloom.frontend.jit.marks import Marks
from tenloom.frontend.jit.plans import Plan, new_plan, shortcut_for
from tenloom.frontend.jit.tracing import Trace, packed, trace
from tenloom.frontend.jit.training import tracked
from tenloom.ir.operand import Operand
from tenloom.ir.transform import entered_contexts, lowering_settings
from tenloom.lowering.defined_function import DefinedFunction
from tenloom.runtime.module import Module
from tenloom.runtime.support.locks import fork_safe_lock
from tenloom.runtime.support.shortcut import Shortcut, try_shortcuts_first
from tenloom.target import Target
from tenloom.target.kinds import CUDA, OPENCL

_MOST_PLANS, _MOST_KERNELS = 4096, 256  # For each function.
_MOST_SHORTCUTS = 4
_IDLE_TRACES_TO_WARN = 20
_GPU_TARGETS = {CUDA: "cuda", OPENCL: "opencl"}

# Threads that want one kernel build it once, and a fork never copies a build that is half done.
_building = fork_safe_lock()


@dataclass(frozen=True)
class _Version:
    """The function for one form of call, with a kernel for each kind of device.

    It holds while its `guard` does. It has no `trace` if more numbers have to be constants. Its
    `watchers` drop it when an object that it was traced for is gone.
    """

    trace: Trace | None
    guard: Guard | None
    kernels: dict[str, Kernel] = field(default_factory=dict)
    plan_keys: set[Hashable] = field(default_factory=set)
    watchers: list[weakref.ref[Any]] = field(default_factory=list)


def jit(
    function: Callable[..., Any] | None = None,
    *,
    symbolic: Any = None,
    target: str | Target | None = None,
    log: LogName = None,
) -> Any:
    """Make a function from tensors to tensors into one from arrays to arrays, which takes `out=`.

    `symbolic` marks the axes and integers that one build should serve every value of: True, or by
    argument, as in `{"A": ("m", "k"), "B": ("k", None)}`. `target` is by default the device that
    the arrays are on. `log` is where `tune` wrote, if that was not the usual place.
    """
    if function is None:
        return partial(jit, symbolic=symbolic, target=target, log=log)
    if not callable(function):
        advice = "Give options by name, as in @tl.jit(target='llvm')."
        raise ArgumentError(diagnosis(f"jit needs a function, but got {function!r}", advice))
    return Jitted(function, symbolic, target, log)


class Jitted:
    """A function under `jit`. Called with tensors, it is the plain function."""

    def __init__(
        self, function: Callable[..., Any], symbolic: Any, target: str | Target | None, log: LogName
    ) -> None:
        update_wrapper(self, function, updated=())
        self._function, self._name = function, getattr(function, "__name__", "kernel")
        try:
            self._signature = inspect.signature(function)
        except ValueError:
            what = f"jit cannot tell the parameters of '{self._name}'"
            raise ArgumentError(diagnosis(what, "Call it from a function of your own.")) from None
        self._order = tuple(self._signature.parameters)
        if "out" in self._order:
            what = f"'{self._name}' has a parameter named 'out', which jit keeps for the outputs"
            raise ArgumentError(diagnosis(what, "Return the outputs, or rename the parameter."))
        self._marks = Marks(symbolic, self._name, self._order)
        self._target = None if target is None else Target(target)
        self._log = None if log is None else log_path(log).absolute()
        self._plans: dict[Hashable, Plan] = {}
        self._versions: dict[Hashable, _Version] = {}
        self._shortcuts: tuple[Shortcut, ...] = ()  # Of the last few plans, the newest first.
        self._idle_traces = 0
        compiler = getattr(sys.modules.get("torch"), "compiler", None)
        self._is_compiling = compiler.is_dynamo_compiling if compiler else _is_compiling

    def __call__(self, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        if self._is_compiling():
            from tenloom.frontend.jit.custom_op import traced_call

            return traced_call(self, *self._in_order(args, kwargs), out)
        names: tuple[str, ...] = ()
        if kwargs:
            args, names = self._in_order(args, kwargs)
        key: tuple[Any, ...] = (*names, *lowering_settings()) if entered_contexts() else names
        is_usual = not key and out is None
        key += (out is None,)
        for x in args:  # In the usual case, this takes half the time of a comprehension.
            is_numpy = type(x) is ndarray
            key += (x.shape, x.dtype, x.strides) if is_numpy else (None, KEY_MAKERS[type(x)](x))
        plan = self._plans.get(key) or self._plans.get((key, _float_keys(args)))
        if plan is None or (plan.guard and not plan.guard(args)):
            if _holds(args, _is_operand) and not _holds(args, is_array) and out is None:
                return self._apply(names, *args)
            plan, is_usual = self._new_plan(key, args, names, reorders=out is None), False
        inputs = args if plan.paths is None else plan.inputs(args)
        if out is not None:
            is_single = plan.container is None and not isinstance(out, (tuple, list))
            results = [out] if is_single else self._given(out, plan.allocators)
            plan.run(*inputs, *results)
        elif plan.requires_grad and sys.modules["torch"].is_grad_enabled():
            results = tracked(plan.kernel, inputs, plan.results)
        else:
            results = plan.results(inputs)
            if is_usual and plan.shortcut != ():
                self._note_shortcut(plan, args, results)
        return packed(plan.container, results) if plan.container else results[0]

    def _note_shortcut(self, plan: Plan, args: tuple[Any, ...], results: Sequence[Any]) -> None:
        if plan.shortcut is None:
            plan.shortcut = shortcut_for(plan, args, results)
            try_shortcuts_first(Jitted)
        if plan.shortcut:
            others = [x for x in self._shortcuts if x is not plan.shortcut]
            self._shortcuts = plan.shortcut, *others[: _MOST_SHORTCUTS - 1]

    def _planned(self, args: tuple[Any, ...], names: tuple[str, ...]) -> tuple[Plan, Any]:
        """The plan of a call from a graph of PyTorch's, and what its kernel takes."""
        key = "graph", names, lowering_settings(), *(KEY_MAKERS[type(x)](x) for x in args)
        plan = self._plans.get(key) or self._plans.get((key, _float_keys(args)))
        if plan is None or (plan.guard and not plan.guard(args)):
            plan = self._new_plan(key, args, names, reorders=False)
        return plan, plan.inputs(args)

    def trace(self, /, *args: Any, **kwargs: Any) -> list[Any]:
        """The tensors and scalars that the kernel of this call takes, the outputs last."""
        with _building:
            return self._traced(*self._in_order(args, kwargs))[1].args

    def build(self, /, *args: Any, **kwargs: Any) -> Module:
        """The kernel of this call, which is not run."""
        with _building:
            return self._kernel(*self._traced(*self._in_order(args, kwargs))).module

    def cache_clear(self) -> None:
        """Forget what is in memory, so that the function and the tuning log are read again."""
        with _building:
            self._shortcuts = ()
            self._plans.clear()
            self._versions.clear()

    def __set_name__(self, owner: type, name: str) -> None:
        METHOD_OWNERS.add(owner)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        # Dynamo cannot trace the making of a method.
        return partial(self, instance) if self._is_compiling() else MethodType(self, instance)

    def __reduce__(self) -> str:
        """By name, as a function is."""
        return str(vars(self).get("__qualname__", self._name))

    def __repr__(self) -> str:
        return f"<jit {self._name}{self._signature}>"

    def _in_order(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], tuple[str, ...]]:
        """All the arguments, and the keywords of the last ones."""
        ordered = {name: kwargs[name] for name in self._order if name in kwargs} | kwargs
        return (*args, *ordered.values()), tuple(ordered)

    def _apply(self, names: Sequence[str], /, *args: Any) -> Any:
        count = len(args) - len(names)
        return self._function(*args[:count], **dict(zip(names, args[count:], strict=True)))

    def _given(self, out: Any, allocators: Sequence[Callable[[], Any]]) -> list[Any]:
        given = out if isinstance(out, list | tuple) else [out]
        if len(given) != len(allocators):
            what = f"out has {len(given)} arrays, but '{self._name}' returns {len(allocators)}"
            raise ArgumentError(diagnosis(what, "Give a tuple with an array or None for each."))
        return [make() if x is None else x for x, make in zip(given, allocators, strict=True)]

    def _forms_and_trace(self, args: tuple[Any, ...], names: tuple[str, ...]) -> tuple[Any, Trace]:
        with _building:
            call, traced, _ = self._traced(args, names)
        return call.forms, traced

    def _new_plan(
        self, key: Hashable, args: tuple[Any, ...], names: tuple[str, ...], reorders: bool
    ) -> Plan:
        """Only if it `reorders` may its results lie in memory as transposed arguments do."""
        with _building:
            call, traced, version = self._traced(args, names)
            kernel = self._kernel(call, traced, version)
            plan = new_plan(kernel, call, args, version.guard, reorders)
            self._plans.pop(key, None)
            if any(isinstance(x, FLOATS) and (n,) not in call.paths for n, x in enumerate(args)):
                key = key, _float_keys(args)
            if len(self._plans) >= _MOST_PLANS:
                self._plans.pop(_oldest(self._plans), None)
            self._plans[key] = plan
            version.plan_keys.add(key)
            if len(version.plan_keys) > 2 * _MOST_PLANS:
                version.plan_keys.intersection_update([*self._plans])
            return plan

    def _traced(
        self, args: tuple[Any, ...], names: tuple[str, ...]
    ) -> tuple[Call, Trace, _Version]:
        """With as many numbers left to run time as can be, without changing the result."""
        labels = self._labels(len(args) - len(names), names)
        for fixed in Fixed:
            call = Call(self._name, labels, args, self._marks, fixed)
            form = call.forms, names, lowering_settings()
            version = self._versions.get(form)
            if version is None or (version.guard and not version.guard(args)):
                version = self._retraced(form, call, names)
            if version.trace and not (int in call.scalars and version.trace.wraps(call.sizes)):
                return call, version.trace, version
        raise AssertionError("a trace with constants gives a result or raises")

    def _retraced(self, form: Hashable, call: Call, names: tuple[str, ...]) -> _Version:
        """A new version for `form`, with the last one's kernels if its definition is the same."""
        guards = Guards(self._function, call.constants)
        traced = trace(partial(guards.watch, self._apply, names), self._name, call)
        if any(map(guards.may_tell_from_variable, call.scalars)):
            traced = None
        version, old = _Version(traced, guards.compile()), self._drop(form)
        if old and old.trace and traced and old.trace.definition.hash == traced.definition.hash:
            version.kernels.update(old.kernels)
            self._count_idle_trace(version.guard)
        for owner in filter(is_keyed_by_address, call.constants.values()):
            if type(owner).__weakrefoffset__:
                version.watchers.append(weakref.ref(owner, lambda _: self._drop(form)))
        if len(self._versions) >= _MOST_KERNELS:
            self._drop(_oldest(self._versions))
        self._versions[form] = version
        return version

    def _count_idle_trace(self, guard: Guard | None) -> None:
        """The results are right, but nobody would guess why calls are slow."""
        if isinstance(guard, Unguarded):
            self._idle_traces += 1
            if self._idle_traces == _IDLE_TRACES_TO_WARN:
                what = f"'{self._name}' is traced at every call, which is slow: {guard.reason}"
                advice = "Pass that, or the value that you need from it, as an argument."
                warnings.warn(diagnosis(what, advice), RuntimeWarning, stacklevel=6)

    def _drop(self, form: Hashable) -> _Version | None:
        """A version's plans go with it, since they hold its kernels.

        The garbage collector may call this at any point of any thread, so it takes no lock.
        """
        if version := self._versions.pop(form, None):
            self._shortcuts = ()
            for key in [*version.plan_keys]:
                self._plans.pop(key, None)
        return version

    def _labels(self, count: int, names: Sequence[str]) -> list[tuple[str, str]]:
        """The name of each argument, and of the parameter that takes it."""
        try:
            bound = self._signature.bind(
                *range(count), **{x: count + n for n, x in enumerate(names)}
            )
        except TypeError as error:
            raise ArgumentError(diagnosis(f"cannot call '{self._name}': {error}")) from None
        labels = {}
        for parameter, taken in bound.arguments.items():
            if isinstance(taken, tuple):
                taken = {f"{parameter}[{n}]": position for n, position in enumerate(taken)}
            for name, position in (
                taken if isinstance(taken, dict) else {parameter: taken}
            ).items():
                labels[position] = name, parameter
        return [labels[position] for position in sorted(labels)]

    def _kernel(self, call: Call, traced: Trace, version: _Version) -> Kernel:
        kind = _GPU_TARGETS.get(call.devices[0].device_type, "llvm") if call.devices else "llvm"
        if kind not in version.kernels:
            target = self._target or Target(kind)
            build = partial(_built, target, self._log)
            reads_views = not (target.is_gpu or target.kind.is_accelerator)
            version.kernels[kind] = Kernel(self._name, traced, build, reads_views)
        return version.kernels[kind]


def _built(target: Target, log: LogName, name: str, traced: Trace) -> Module:
    with _building:
        return build_kernels([DefinedFunction(traced.definition, name=name)], target, log)[0].module


def _is_compiling() -> bool:
    """Whether `torch.compile` is tracing this code, for a function that is older than PyTorch."""
    return "torch" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()


def _oldest(cache: dict[Hashable, Any]) -> Hashable:
    """It looks at a copy, since `_drop` may change `cache` at any time."""
    return next(iter(cache.copy()), None)


def _float_keys(args: Sequence[Any]) -> Hashable:
    return tuple([constant_key(x) for x in args if isinstance(x, FLOATS)])


def _holds(value: object, test: Callable[[object], bool]) -> bool:
    return any(_holds(x, test) for x in value) if isinstance(value, list | tuple) else test(value)


def _is_operand(value: object) -> bool:
    return isinstance(value, Operand)
