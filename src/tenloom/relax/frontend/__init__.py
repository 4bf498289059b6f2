"""Importers, which translate a model from ONNX or PyTorch to a module of graphs."""

from typing import Any as _Any

from tenloom.relax.frontend.parameters import detach_params as detach_params

__all__ = ["detach_params"]


def __getattr__(name: str) -> _Any:
    """Each importer needs an extra, and so is imported when it is first used."""
    if name == "onnx":
        import tenloom.relax.frontend.onnx as importer
    elif name == "torch":
        import tenloom.relax.frontend.torch as importer  # type: ignore[no-redef]
    else:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importer
