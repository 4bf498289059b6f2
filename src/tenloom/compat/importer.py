"""The import hook, and the modules that it makes."""

from __future__ import annotations

import inspect
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any, NoReturn

import tenloom
from tenloom.compat.keywords import defining, with_keywords
from tenloom.compat.names import GATHERED, LEFT_OUT, RENAMED
from tenloom.errors import TenloomError, diagnosis

_WITH_KEYWORDS = (
    *("tvm", "tvm.ir.transform", "tvm.runtime"),
    *("tvm.tir.transform", "tvm.transform"),
)
_DEFINING = "tvm.te", "tvm.tir", "tvm.topi", "tvm.topi.image", "tvm.topi.nn"


class LeftOutError(TenloomError, AttributeError):
    """As an `AttributeError`, it lets `from tvm.rpc import connect` go on to find a stand-in."""


class _Gathered(ModuleType):
    """A module of TVM's whose names are found, when first used, where `names` says."""

    def __getattr__(self, name: str) -> Any:
        found = self._find(name)
        if inspect.isfunction(found) and self.__name__ in _DEFINING:
            return defining(found)
        is_own = inspect.isfunction(found) and not hasattr(found, "__wrapped__")
        return with_keywords(found) if is_own and self.__name__ in _WITH_KEYWORDS else found

    def _find(self, name: str) -> Any:
        path = f"{self.__name__}.{name}"
        if path in RENAMED:
            return pkgutil.resolve_name(RENAMED[path])
        if path in GATHERED or path in LEFT_OUT:
            return import_module(path)
        if name == "__all__":
            return [x for x in dir(self) if not x.startswith("_")]
        for source in () if name.startswith("_") else _sources(self):
            with suppress(AttributeError):
                if _offers(source, name):
                    return getattr(source, name)
        raise AttributeError(
            f"module {self.__name__!r} has no attribute {name!r} in tenloom. "
            "Its page 'Coming from TVM' lists what is missing."
        )

    def __dir__(self) -> list[str]:
        found = {name for source in _sources(self) for name in _listed(source)}
        paths = (path.rpartition(".") for path in (*RENAMED, *GATHERED))
        return sorted(found | {name for parent, _, name in paths if parent == self.__name__})


def _sources(module: ModuleType) -> Iterator[Any]:
    return (pkgutil.resolve_name(x if ":" in x else f"{x}:") for x in GATHERED[module.__name__])


def _is_part(source: Any) -> bool:
    return getattr(source, "__name__", "").startswith("tenloom.compat.")


def _listed(source: Any) -> list[str]:
    """Its `__all__`, or else its public names, less those that a part of `compat` only imports."""
    public = {name: x for name, x in vars(source).items() if not name.startswith("_")}
    if _is_part(source):
        own = source.__name__
        public = {name: x for name, x in public.items() if getattr(x, "__module__", "") == own}
    return getattr(source, "__all__", list(public))


def _offers(source: Any, name: str) -> bool:
    return not (_is_part(source) and name in vars(source)) or name in _listed(source)


class _LeftOut(ModuleType):
    """It can be imported, as can anything from it, but not used."""

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        _refuse(f"{self.__name__}.{name}")

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        _refuse(self.__name__)


def _advice(path: str) -> str | None:
    """What to do instead, if `path` is in something that is left out."""
    return next((why for part, why in LEFT_OUT.items() if f"{path}.".startswith(f"{part}.")), None)


def _refuse(path: str) -> NoReturn:
    raise LeftOutError(diagnosis(f"tenloom has no {path}", str(_advice(path))))


def _original(path: str) -> ModuleType | None:
    """The module that `path` is just another name for."""
    if path.partition(".")[0] == "topi":
        with suppress(ModuleNotFoundError):
            return import_module(f"tvm.{path}")
        return None
    parent, _, name = path.rpartition(".")
    if isinstance(member := getattr(sys.modules.get(parent), name, None), ModuleType):
        return member
    own = path.replace("tvm", "tenloom", 1)
    with suppress(ModuleNotFoundError):
        if path.split(".")[1] in tenloom.__all__ and find_spec(own):
            return import_module(own)
    return None


class Importer(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name.partition(".")[0] not in ("tvm", "topi"):
            return None
        if name in GATHERED or _advice(name):
            return ModuleSpec(name, self, is_package=True)
        original = _original(name)
        return ModuleSpec(name, self, loader_state=original) if original else None

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        if spec.loader_state:
            return None
        return (_Gathered if spec.name in GATHERED else _LeftOut)(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        # Had `create_module` given the original, Python would have overwritten its `__spec__`.
        if module.__spec__ and module.__spec__.loader_state:
            sys.modules[module.__name__] = module.__spec__.loader_state
        if module.__name__ in ("topi.nn", "tvm.topi.nn"):
            # TVM has a file `nn.pad` for its function `nn.pad`, and the like.
            operators = sys.modules[module.__name__]
            for name in dir(operators):
                if not isinstance(getattr(operators, name), ModuleType):
                    sys.modules[f"{module.__name__}.{name}"] = operators
