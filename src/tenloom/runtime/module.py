"""Built programs."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from tenloom.errors import ArgumentError, diagnosis
from tenloom.ir.function import Function
from tenloom.runtime.devices import Device
from tenloom.runtime.registry import get_global_func
from tenloom.runtime.timing import Timer
from tenloom.target.kinds import CPU

FileName = str | os.PathLike[str]


@dataclass(frozen=True)
class Program:
    """What a module was generated from: a flat function, and the spelling of a target."""

    function: Function
    target: str


class Shipping(Protocol):
    """Storing and loading need the compiler, so the runtime only states what it asks of them."""

    def export_library(
        self, stored: Storable, file_name: FileName, fcompile: Any, **options: Any
    ) -> Any: ...
    def save(self, module: Module, file_name: FileName, fmt: str) -> None: ...
    def load_module(self, file_name: FileName, fmt: str) -> Any: ...
    def dumps(self, stored: Storable) -> bytes: ...
    def loads(self, data: bytes) -> Any: ...
    def module_record(self, module: Module) -> Any: ...
    def is_saved_from(self, module: object, host: Module) -> bool: ...


class Storable(ABC):
    """Something built, which can be exported and pickled."""

    shipping: ClassVar[staticmethod[[], Shipping]]  # The top layer provides it.

    @abstractmethod
    def to_record(self) -> Any:
        """Its stored form: a `Record` of a kind that has a reader."""

    def export_library(
        self, file_name: FileName, fcompile: Callable[..., Any] | None = None, **options: Any
    ) -> Any:
        """Write one file for `load_module`, under any name. That needs no compiler.

        With `cc` or `options`, that C compiler links a shared library that C programs can use too.
        `fcompile(file_name, object_files, **options)` links in its place.
        """
        return Storable.shipping().export_library(self, file_name, fcompile, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (Storable.shipping().dumps(self),)


def load_module(path: FileName, fmt: str = "") -> Any:
    """What `export_library` or `save` wrote, or a library that was linked from saved objects."""
    return Storable.shipping().load_module(path, fmt)


def _unpickled(archive: bytes) -> Any:
    """Pickles name this function, so it must never move."""
    return Storable.shipping().loads(archive)


class Module(Storable):
    """Functions that are ready to call. Calling the module calls the one named `entry_name`."""

    device_type = CPU
    is_dso_exportable = True
    program: Program | None = None

    def __init__(self, entry_name: str, imported_modules: Sequence[Module] = ()) -> None:
        self.entry_name = entry_name
        self.imported_modules = list(imported_modules)

    @abstractmethod
    def __call__(self, *args: object) -> None:
        """Run the entry function, which writes its results into its output arguments."""

    @abstractmethod
    def get_source(self, fmt: str = "") -> str:
        """The code in the format `fmt`, or in the target's usual one."""

    @property
    def prototype(self) -> Function:
        """A function with the parameters, the sizes and the outputs of the entry function."""
        assert self.program is not None
        return self.program.function

    @property
    def functions(self) -> dict[str, Module]:
        """Each function, as a module of its own."""
        return {self.entry_name: self}

    def __getitem__(self, name: str) -> Module:
        functions = self.functions
        if name not in functions:
            known = ", ".join(map(repr, functions))
            raise ArgumentError(diagnosis(f"no function is named {name!r}", f"There is {known}."))
        return functions[name]

    def get_function(self, name: str, query_imports: bool = False) -> Module:
        return self[name]

    def implements_function(self, name: str, query_imports: bool = False) -> bool:
        return name in self.functions

    @property
    def entry_func(self) -> Module:
        return self[self.entry_name]

    @property
    def type_key(self) -> str:
        """The kind of target of its host code."""
        kind = self.program.target.split()[0] if self.program else "llvm"
        return "llvm" if self.imported_modules else kind

    def save(self, file_name: FileName, fmt: str = "") -> None:
        """Write an object file ("o"), its C header ("h"), or a format of `get_source`.

        By default, the name's extension says which.
        """
        Storable.shipping().save(self, file_name, fmt)

    def to_record(self) -> Any:
        return Storable.shipping().module_record(self)

    def import_module(self, module: Module) -> None:
        """Accept the kernels that this module was saved with. It holds them already."""
        if not Storable.shipping().is_saved_from(module, self):
            raise ArgumentError(
                diagnosis(
                    f"cannot import {module!r}, which is not the device code of {self!r}",
                    "To join functions in one module, give build a list of lowered modules.",
                )
            )

    def time_evaluator(
        self,
        func_name: str,
        dev: Device | None = None,
        number: int = 10,
        repeat: int = 1,
        min_repeat_ms: float = 0,
        limit_zero_time_iterations: int = 100,
        cooldown_interval_ms: float = 0,
        repeats_to_cooldown: int = 1,
        *,
        f_preproc: str = "",
        ctx: Device | None = None,
    ) -> Timer:
        """A function that takes the arguments of `func_name` and returns how long a call takes.

        Before each repeat, the function registered as `f_preproc` is given the arguments. After
        every `repeats_to_cooldown`, it rests for `cooldown_interval_ms`. `ctx` is `dev`'s old name.
        No run takes zero time, so `limit_zero_time_iterations` is never reached.
        """
        dev = dev or ctx
        if not isinstance(dev, Device):
            raise ArgumentError(diagnosis(f"{dev!r} is not a device", "Use tl.cpu() or tl.device."))
        function = self[func_name]
        if dev.device_type != function.device_type:
            own = Device(function.device_type, 0)
            raise ArgumentError(diagnosis(f"'{func_name}' does not run on {dev}", f"Use tl.{own}."))
        prepare = get_global_func(f_preproc) if f_preproc else None
        rest = cooldown_interval_ms, repeats_to_cooldown
        return Timer(function.__call__, number, repeat, min_repeat_ms, dev.sync, prepare, *rest)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {', '.join(map(repr, self.functions))}>"


def source_in(fmt: str, sources: Mapping[str, Callable[[], str]]) -> str:
    """The text in the format `fmt`. The usual format comes first in `sources`."""
    fmt = "asm" if fmt == "s" and "asm" in sources else fmt or next(iter(sources))
    if fmt not in sources:
        known = " or ".join(map(repr, sources))
        raise ArgumentError(diagnosis(f"unknown source format {fmt!r}", f"Use {known}."))
    return sources[fmt]()


class ModuleGroup(Module):
    """The functions of several modules. The first module's entry is the group's."""

    def __init__(self, modules: Sequence[Module]) -> None:
        if not modules:
            raise ArgumentError(diagnosis("a module needs at least one function"))
        imported = [inner for module in modules for inner in module.imported_modules]
        super().__init__(modules[0].entry_name, imported)
        self._functions: dict[str, Module] = {}
        for module in modules:
            for name, function in module.functions.items():
                if self._functions.setdefault(name, function) is not function:
                    raise ArgumentError(
                        diagnosis(f"two functions are named {name!r}", "Give each its own name.")
                    )

    def __call__(self, *args: object) -> None:
        self._functions[self.entry_name](*args)

    def get_source(self, fmt: str = "") -> str:
        return "\n".join(function.get_source(fmt) for function in self._functions.values())

    @property
    def functions(self) -> dict[str, Module]:
        return self._functions
