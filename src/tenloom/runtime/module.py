"""Built programs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence

from tenloom.errors import ArgumentError, diagnosis
from tenloom.runtime.devices import CPU, Device
from tenloom.runtime.timing import Timer


class Module(ABC):
    """Functions that are ready to call. Calling the module calls the one named `entry_name`."""

    device_type = CPU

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
    def functions(self) -> dict[str, Module]:
        """Each function, as a module of its own."""
        return {self.entry_name: self}

    def __getitem__(self, name: str) -> Module:
        functions = self.functions
        if name not in functions:
            known = ", ".join(map(repr, functions))
            raise ArgumentError(diagnosis(f"no function is named {name!r}", f"There is {known}."))
        return functions[name]

    def get_function(self, name: str) -> Module:
        return self[name]

    def time_evaluator(
        self,
        func_name: str,
        dev: Device,
        number: int = 10,
        repeat: int = 1,
        min_repeat_ms: float = 0,
    ) -> Timer:
        """A function that takes the arguments of `func_name` and returns how long a call takes."""
        if not isinstance(dev, Device):
            raise ArgumentError(diagnosis(f"{dev!r} is not a device", "Use tl.cpu() or tl.device."))
        function = self[func_name]
        if dev.device_type != function.device_type:
            own = Device(function.device_type, 0)
            raise ArgumentError(diagnosis(f"'{func_name}' does not run on {dev}", f"Use tl.{own}."))
        return Timer(function.__call__, number, repeat, min_repeat_ms, dev.sync)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {', '.join(map(repr, self.functions))}>"


def source_in(fmt: str, sources: Mapping[str, Callable[[], str]]) -> str:
    """The text in the format `fmt`. The usual format comes first in `sources`."""
    fmt = fmt or next(iter(sources))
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
