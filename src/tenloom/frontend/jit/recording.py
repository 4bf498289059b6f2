"""Which code runs in a trace, and whether it calls anything whose result no guard can check.

For plain functions and data, the bytecode tells. For objects it does not: a PyTorch module reaches
its `forward` through the library, and most methods never run. The trace then runs under a profile
hook, which makes it three times as slow.
"""

from __future__ import annotations

import builtins
import sys
from collections.abc import Callable, Iterable, Iterator
from enum import Enum, auto
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any, TypeVar

import numpy as np

from tenloom.frontend.jit import values
from tenloom.frontend.jit.bytecode import Access, Via, accesses
from tenloom.frontend.jit.snapshot import Node, Snapshot, is_installed, is_table_lookup
from tenloom.ir.operand import Operand
from tenloom.ir.transform import PassContext
from tenloom.runtime import get_global_func, num_threads
from tenloom.target import Target
from tenloom.tensor.tensor import Tensor

T = TypeVar("T")


class _Role(Enum):
    OURS = auto()
    GUARDS = auto()  # Another function under `jit` is called with arrays, and may not be traced.
    OUTPUT = auto()  # Neither it nor what it calls bears on the result.
    STATELESS = auto()  # It reads only its arguments, unless it calls a built-in that does more.
    STANDARD = auto()  # Python's own library, which tenloom calls too.
    OTHER = auto()


_ROLES = {
    "tenloom": _Role.OURS,
    **dict.fromkeys(["importlib", "_frozen_importlib", "logging", "warnings"], _Role.OUTPUT),
    **dict.fromkeys(["numpy", "ml_dtypes", "abc", "inspect", "re", "typing"], _Role.STATELESS),
}
# The functions of tenloom's that give a trace something that may change.
_AMBIENT = [x.__code__ for x in (Target.current, PassContext.current, num_threads, get_global_func)]
_NEVER_PASSED_OVER = {__file__, *(code.co_filename for code in _AMBIENT)}

# Nearly all of a trace is spent in tenloom's own files, which the hook must leave at once.
_passed_over: set[str] = set()


def predicted(roots: Iterable[Any]) -> Snapshot | None:
    """A snapshot for all the code that could run, if that can be known without running any."""
    snapshot, count = Snapshot(roots), 0
    while fresh := snapshot.nodes()[count:]:
        if not all(map(_is_predictable, fresh)):
            return None
        count += len(fresh)
        for function in (node.value for node in fresh):
            if isinstance(function, FunctionType) and not is_installed(function.__code__):
                for code in _with_inner(function.__code__):
                    snapshot.add_code(code, function.__globals__)
    is_known = not snapshot.blind_spot and not any(map(_needs_recording, snapshot.uses))
    return snapshot if is_known else None


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        yield from _with_inner(constant) if isinstance(constant, CodeType) else ()


def _is_predictable(node: Node) -> bool:
    """Whether it runs no code but the user's functions and tenloom's, and is cheap to check."""
    value = node.value
    if type(value) in (np.ndarray, *values.CONTAINERS):
        return node.contents is not None
    if isinstance(value, FunctionType):
        module = str(value.__globals__.get("__name__"))
        is_ours = module.startswith("tenloom.") and all(value.__code__ is not x for x in _AMBIENT)
        return is_ours or not is_installed(value.__code__)
    if isinstance(value, BuiltinFunctionType):
        return values.is_pure(value)
    if isinstance(value, type) and values.package_of(value) in ("builtins", "numpy"):
        return values.is_sealed(value)
    if isinstance(value, ModuleType) and value.__name__ in ("math", "numpy"):
        return True
    return isinstance(value, np.ufunc) or (values.is_ours(value) and not values.is_array(value))


def _needs_recording(access: Access) -> bool:
    if access.via is Via.GLOBAL:
        builtin = getattr(builtins, access.key, None)
        is_impure = isinstance(builtin, BuiltinFunctionType) and not values.is_pure(builtin)
        return is_impure or access.key in ("getattr", "hasattr", "__import__")
    # NumPy makes `random` on demand, so the snapshot may not have it.
    names = "random", *(code.co_name for code in _AMBIENT)
    return access.via is Via.IMPORT or (access.via is Via.ATTRIBUTE and access.key in names)


class Recording:
    """Tells `snapshot` of each piece of code, before that can change anything."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._roles: dict[int, _Role] = {}  # By the identity of a module's globals.
        self._followed: set[FrameType] = set()
        self._muted_until: tuple[FrameType, Any] | None = None

    def run(self, function: Callable[..., T], /, *args: Any) -> T:
        """Call `function`. A profiler that is running misses that call."""
        profiler: Any = sys.getprofile()
        if not (profiler is None or callable(profiler) or hasattr(profiler, "enable")):
            self._give_up()  # That profiler could not be put back.
            return function(*args)

        def hook(frame: FrameType, event: str, callee: Any) -> None:
            if frame.f_code.co_filename not in _passed_over:
                self._note(frame, event, callee)

        sys.setprofile(hook)
        try:
            _announce()
            return function(*args)
        finally:
            # No hook runs at a debugger's prompt, and an error in one removes it.
            has_seen_all = bool(self._roles) and sys.getprofile() is hook
            sys.setprofile(profiler if callable(profiler) else None)
            if profiler is not None and not callable(profiler):
                profiler.enable()
            if not has_seen_all:
                self._give_up()

    def _give_up(self) -> None:
        self._snapshot.tests_types = True
        self._snapshot.blind_spot = "a profiler or a debugger hides what it reads"

    def _note(self, frame: FrameType, event: str, callee: Any) -> None:
        if self._muted_until:
            start, builtin = self._muted_until
            if frame is start and (event == "return" or (builtin and callee is builtin)):
                self._muted_until = None
        elif event == "call":
            if (role := self._roles.get(id(frame.f_globals))) is None:
                role = self._roles[id(frame.f_globals)] = _role(frame)
            self._enter(frame, role)
        elif frame in self._followed:
            if event == "return":
                self._followed.remove(frame)
            elif event == "c_call":
                self._call_builtin(frame, callee)

    def _enter(self, frame: FrameType, role: _Role) -> None:
        code = frame.f_code
        if role is _Role.OURS:
            if any(code is x for x in _AMBIENT):
                self._snapshot.blind_spot = f"it calls {code.co_qualname}"
            elif code.co_filename not in _NEVER_PASSED_OVER and code.co_filename.endswith(".py"):
                _passed_over.add(code.co_filename)
        elif role is _Role.OUTPUT or code.co_name == "__del__":
            self._muted_until = frame, None
        elif role is _Role.GUARDS:
            self._snapshot.blind_spot = "it passes arrays to another function under jit"
        elif role is _Role.OTHER or frame.f_back in self._followed:
            self._followed.add(frame)
            if role is not _Role.STATELESS and not is_table_lookup(code):
                self._snapshot.add_code(code, frame.f_globals)
                self._note_type_tests(frame, code)

    def _note_type_tests(self, frame: FrameType, code: CodeType) -> None:
        """Libraries test types all the time, which matters only if they are given a stand-in."""
        if accesses(code).tests_types and not self._snapshot.tests_types:
            self._snapshot.tests_types = _has_scalar(frame.f_locals.values())

    def _call_builtin(self, frame: FrameType, callee: Any) -> None:
        if callee is print or callee.__module__ == "_warnings":
            self._muted_until = frame, callee
        elif callee is getattr or callee is hasattr:
            self._snapshot.add_strings(x for x in frame.f_locals.values() if type(x) is str)
        elif not values.is_pure(callee):
            self._snapshot.blind_spot = f"it calls {callee.__qualname__}"


def _announce() -> None:
    """A call for the hook to see, if it works."""


def _role(frame: FrameType) -> _Role:
    module = str(frame.f_globals.get("__name__"))
    if module == f"{__package__}.guards":
        return _Role.GUARDS
    if module.startswith("namedtuple_"):
        return _Role.STATELESS
    package = module.partition(".")[0]
    if package != "tenloom" and not is_installed(frame.f_code):
        return _Role.OTHER
    usual = _Role.STANDARD if package in sys.stdlib_module_names else _Role.OTHER
    return _ROLES.get(package, usual)


def _has_scalar(given: Iterable[Any]) -> bool:
    flat = [x for value in given for x in (value if type(value) is tuple else [value])]
    return any(isinstance(x, Operand) and not isinstance(x, Tensor) for x in flat)
