"""Relax with TVM's defaults. Each call is made with the attributes that ask for TVM's result."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from tenloom import relax, script
from tenloom.driver.build import build
from tenloom.ir.function import IRModule
from tenloom.relax import op
from tenloom.relax.expr import Call, Expr
from tenloom.relax.op.base import TensorOp, dialect
from tenloom.relax.op.versions import first_type, in_version_1, version_of
from tenloom.relax.transform.base import graphs
from tenloom.script.definitions import Decorator
from tenloom.script.relax_reader import GraphReader

_DEFAULTS: dict[str, dict[str, Any]] = {
    "nn.batch_norm": {"training": True},
    "argsort": {"dtype": "int32"},
    "round": {"ties": "away"},
    "take": {"mode": "fast"},
    "topk": {"dtype": "int32"},
}


def _call(operator: TensorOp, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Expr:
    name = operator.name.removeprefix("relax.")
    if name == "nn.pad" and len(args) > 2 and isinstance(args[2], str):  # It had both orders.
        args, kwargs = (
            args[:2],
            dict(zip(("pad_mode", "pad_value"), args[2:], strict=False), **kwargs),
        )
    taken = list(operator.signature.parameters)[: len(args)]
    defaults = {key: x for key, x in _DEFAULTS.get(name, {}).items() if key not in taken}
    call = operator.plain_call(args, {**defaults, **kwargs})
    if version_of(operator) > 1:
        return in_version_1(call, first_type(call))
    if name in ("floor_divide", "floor_mod") and call.struct_info.dtype.is_float:
        a, b = call.args
        whole = op.floor(op.divide(a, b))
        return whole if name == "floor_divide" else a - whole * b
    changed: dict[str, Any] = {"overhang": True} if call.attrs.get("ceil_mode") else {}
    if name in ("max", "min") or name.startswith("nn.max_pool"):
        changed["finite"] = call.struct_info.dtype.is_float
    return Call(operator, call.args, {**call.attrs, **changed}) if changed else call


@contextmanager
def _as_in_tvm() -> Iterator[None]:
    token = dialect.set(_call)
    try:
        yield
    finally:
        dialect.reset(token)


@functools.cache
def as_in_tvm(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, whose calls of operators now have TVM's defaults."""
    return _as_in_tvm()(function)


class _Operators:
    """The operators of a module. What has no definition, as `match_cast`, has no defaults."""

    def __init__(self, module: ModuleType) -> None:
        self._module = module
        others = {"call_tir", "grad", "image", "match_cast", "nn", "prim_value", "vision"}
        self.__all__ = sorted({*module.__all__} - others)

    def __getattr__(self, name: str) -> Any:
        if name not in self.__all__:
            raise AttributeError(name)
        return as_in_tvm(getattr(self._module, name))


OPERATORS, LAYERS = _Operators(op), _Operators(op.nn)


class BlockBuilder(relax.BlockBuilder):
    """Python's operators in its functions have TVM's meaning too."""

    @contextmanager
    def drafting(self, params: Any, attrs: Mapping[str, Any]) -> Iterator[list[relax.Function]]:
        with _as_in_tvm(), super().drafting(params, attrs) as made:
            yield made


class _Reader(GraphReader):
    def function(self, *args: Any, **options: Any) -> relax.Function:
        with _as_in_tvm():
            return super().function(*args, **options)

    def attribute(self, owner: Any, name: str, node: Any) -> Any:
        if not isinstance(owner, ModuleType) or owner.__name__.partition(".")[0] != "tvm":
            return super().attribute(owner, name, node)
        if owner.__name__ == "tvm.script.relax":
            return super().attribute(script.relax, name, node)
        return self._own(getattr(owner, name))


function = Decorator(_Reader)
from_source = as_in_tvm(script.from_source)


def compile(mod: Any, target: Any = None, *, relax_pipeline: Any = "default") -> Any:
    """TVM's is a `build` for graphs or for kernels, and is not `tl.compile`."""
    if isinstance(mod, relax.Function) or (isinstance(mod, IRModule) and graphs(mod)):
        return relax.build(mod, target, pipeline=relax_pipeline)
    return build(mod, target=target)
