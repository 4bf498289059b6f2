"""Importers, which translate a model from ONNX or PyTorch to a module of graphs."""

from importlib import import_module as _import
from typing import TYPE_CHECKING
from typing import Any as _Any

if TYPE_CHECKING:
    from tenloom.relax.frontend.parameters import detach_params as detach_params

__all__ = ["detach_params"]


def __getattr__(name: str) -> _Any:
    """Each importer needs an extra, and a loaded model needs no part of this but `imported`."""
    if name in ("onnx", "torch"):
        return _import(f"{__name__}.{name}")
    if name in __all__:
        return getattr(_import(f"{__name__}.parameters"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
