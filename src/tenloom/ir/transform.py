"""Passes over whole modules, and the context that they run in."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from types import MethodType
from typing import Any

from tenloom.errors import ArgumentError, diagnosis
from tenloom.ir.function import IRModule

__all__ = ["ModulePass", "Pass", "PassContext", "PassInfo", "Sequential", "module_pass"]

# TVM's settings that only tune its own code, and so can change no result here.
_HINTS = (
    "relax.backend.use_cuda_graph",
    "tir.InjectDoubleBuffer",
    "tir.LoopPartition",
    "tir.Simplify",
    "tir.UnrollLoop",
    "tir.debug_keep_trivial_loop",
    "tir.detect_global_barrier",
    "tir.disable_assert",
    "tir.disable_cse_tir",
    "tir.disable_storage_rewrite",
    "tir.disable_vectorize",
    "tir.instrument_bound_checkers",
    "tir.merge_static_smem",
    "tir.noalias",
)
_SETTINGS = ("relax.FuseOps.max_depth", "tir.add_lower_pass", *_HINTS)

_contexts: ContextVar[tuple[PassContext, ...]] = ContextVar("pass contexts", default=())
entered_contexts = _contexts.get  # Those that this thread is in, the innermost last.


class PassContext:
    """Settings for the passes that run inside its `with` block.

    A `Sequential` skips the passes named in `disabled_pass`, and those above `opt_level` unless
    `required_pass` names them. An instrument may have the methods `run_before_pass(mod, info)`,
    `run_after_pass(mod, info)`, `should_run(mod, info)`, `enter_pass_ctx()` and `exit_pass_ctx()`.
    """

    def __init__(
        self,
        opt_level: int = 2,
        required_pass: Iterable[str] | None = None,
        disabled_pass: Iterable[str] | None = None,
        instruments: Iterable[object] | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(opt_level, int):
            raise ArgumentError(diagnosis(f"opt_level must be an integer, but got {opt_level!r}"))
        if not isinstance(config, Mapping | None):
            raise ArgumentError(diagnosis(f"config must be a dict, but got {config!r}"))
        self.opt_level = opt_level
        self.required_pass = _names(required_pass, "required_pass")
        self.disabled_pass = _names(disabled_pass, "disabled_pass")
        self.instruments = list(instruments or ())
        self.config = dict(config or {})
        for key in self.config:
            if key not in _SETTINGS:
                known = f"Use one of: {', '.join(_SETTINGS)}."
                raise ArgumentError(diagnosis(f"unknown setting {key!r} in config", known))
        for entry in self.config.get("tir.add_lower_pass", ()):
            match entry:
                case (int(phase), Pass()) if phase >= 0:
                    continue
            advice = "List pairs of a phase from 0 on and a pass from tir.transform.prim_func_pass."
            raise ArgumentError(diagnosis(f"tir.add_lower_pass cannot take {entry!r}", advice))

    @staticmethod
    def current() -> PassContext:
        """The innermost context of this thread, or the default one."""
        return (_contexts.get() or (PassContext(),))[-1]

    def __enter__(self) -> PassContext:
        self._notify("enter_pass_ctx")
        _contexts.set((*_contexts.get(), self))
        return self

    def __exit__(self, *failure: object) -> None:
        _contexts.set(_contexts.get()[:-1])
        self._notify("exit_pass_ctx")

    def _notify(self, event: str, *args: object) -> list[Any]:
        return [getattr(x, event)(*args) for x in self.instruments if hasattr(x, event)]

    def __repr__(self) -> str:
        return f"PassContext(opt_level={self.opt_level}, disabled_pass={self.disabled_pass})"


def lowering_settings() -> tuple[Hashable, ...]:
    """All in the current context that can change a kernel: added passes, and what skips them."""
    context = PassContext.current()
    if not (added := context.config.get("tir.add_lower_pass")):
        return ()
    # A method holds its instrument and compares it by identity, even if it has no hash.
    instruments = [MethodType(id, x) for x in context.instruments]
    return tuple(map(tuple, added)), tuple(instruments), tuple(context.required_pass)


def _names(names: Iterable[str] | None, role: str) -> list[str]:
    if isinstance(names, str) or not isinstance(names, Iterable | None):
        raise ArgumentError(diagnosis(f"{role} must be a list of names, but got {names!r}"))
    return list(names or ())


@dataclass(frozen=True)
class PassInfo:
    """A pass's name, and the least `opt_level` at which a `Sequential` runs it."""

    opt_level: int
    name: str


class Pass:
    """A function from a module to a new module. `change` also receives the current context."""

    def __init__(
        self, change: Callable[[IRModule, PassContext], IRModule], name: str, opt_level: int = 0
    ) -> None:
        self._change = change
        self.info = PassInfo(opt_level, name)

    def __call__(self, mod: IRModule) -> IRModule:
        name, context = self.info.name, PassContext.current()
        if not isinstance(mod, IRModule):
            what = f"the pass {name} takes an IRModule, but got a {type(mod).__name__}"
            raise ArgumentError(diagnosis(what, 'Wrap a function as IRModule({"main": function}).'))
        is_required = name in context.required_pass
        if not is_required and not all(context._notify("should_run", mod, self.info)):
            return mod
        context._notify("run_before_pass", mod, self.info)
        # A copy, so that a pass which assigns into its module leaves the caller's as it was.
        result = self._change(IRModule(mod), context)
        if not isinstance(result, IRModule):
            what = f"the pass {name} must return an IRModule, but gave a {type(result).__name__}"
            raise ArgumentError(diagnosis(what))
        context._notify("run_after_pass", result, self.info)
        return result

    def __repr__(self) -> str:
        return f"<pass {self.info.name}>"


ModulePass = Pass


class Sequential(Pass):
    """Passes that run in order, as far as the `PassContext` enables them."""

    def __init__(
        self, passes: Iterable[Pass] | None = None, opt_level: int = 0, name: str = "sequential"
    ) -> None:
        super().__init__(self._run, name, opt_level)
        self.passes = list(passes or ())
        for step in self.passes:
            if not isinstance(step, Pass):
                advice = "Write LegalizeOps() with its brackets, and your own with @module_pass."
                raise ArgumentError(diagnosis(f"{step!r} is not a pass", advice))

    def _run(self, mod: IRModule, context: PassContext) -> IRModule:
        for step in self.passes:
            name = step.info.name
            is_wanted = name in context.required_pass or step.info.opt_level <= context.opt_level
            if is_wanted and name not in context.disabled_pass:
                mod = step(mod)
        return mod


def module_pass(pass_func: Any = None, opt_level: int = 0, name: str | None = None) -> Any:
    """Make a pass of a function `(mod, ctx)`, or of a class with `transform_module(mod, ctx)`."""
    return pass_decorator("transform_module", lambda change: change, pass_func, opt_level, name)


def pass_decorator(
    method: str, on_module: Callable[[Any], Any], source: Any, opt_level: int, name: str | None
) -> Any:
    """What the decorators share. `on_module` turns the user's function into one on modules."""
    if source is None:
        return lambda source: pass_decorator(method, on_module, source, opt_level, name)
    if not callable(source) or (inspect.isclass(source) and not hasattr(source, method)):
        advice = f"Give a function, or a class with the method {method}."
        raise ArgumentError(diagnosis(f"cannot make a pass of {source!r}", advice))
    title = name or getattr(source, "__name__", "pass")
    if not inspect.isclass(source):
        return Pass(on_module(source), title, opt_level)

    class UsersPass(Pass):
        __doc__ = source.__doc__

        def __init__(self, *args: Any, **kwargs: Any) -> None:
            self._own = source(*args, **kwargs)
            super().__init__(on_module(getattr(self._own, method)), title, opt_level)

        def __getattr__(self, attribute: str) -> Any:
            return getattr(object.__getattribute__(self, "_own"), attribute)

    UsersPass.__name__ = UsersPass.__qualname__ = source.__name__
    return UsersPass


def each_function(kind: type) -> Callable[[Any], Any]:
    """An `on_module` for a function `(func, mod, ctx)` that changes the functions of one kind."""

    def on_module(change: Callable[..., Any]) -> Callable[[IRModule, PassContext], IRModule]:
        def run(mod: IRModule, context: PassContext) -> IRModule:
            changed = {k: change(f, mod, context) for k, f in mod.items() if isinstance(f, kind)}
            for name, function in changed.items():
                if not isinstance(function, kind):
                    what = f"a pass gave a {type(function).__name__} for the function '{name}'"
                    raise ArgumentError(diagnosis(what, "Return the function, changed or not."))
            return IRModule({**mod, **changed})

        return run

    return on_module
