"""The functions that TVM's runtime has registered, and the tensors that call them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tenloom import te, tir
from tenloom.compat import contrib
from tenloom.runtime import NDArray
from tenloom.runtime.support.threads import set_num_threads

__all__ = ["normal", "randint", "uniform"]

_RANDOM = "tvm.contrib.random"


def _drawn(name: str, first: Any, second: Any, size: Any, dtype: str) -> Any:
    def call(ins: Any, outs: Any) -> Any:
        return tir.call_packed(f"{_RANDOM}.{name}", first, second, *outs)

    return te.extern(size, [], call, dtype=dtype)


def randint(low: int, high: int, size: Any, dtype: str = "int32") -> Any:
    """Integers from `low` up to `high`, drawn anew at each call."""
    return _drawn("randint", int(low), int(high), size, dtype)


def uniform(low: float, high: float, size: Any) -> Any:
    """Floats between `low` and `high`, drawn anew at each call."""
    return _drawn("uniform", float(low), float(high), size, "float32")


def normal(loc: float, scale: float, size: Any) -> Any:
    """Normal floats, drawn anew at each call."""
    return _drawn("normal", float(loc), float(scale), size, "float32")


def _filling(method: str) -> Callable[[Any, Any, NDArray], Any]:
    def fill(first: Any, second: Any, out: NDArray) -> None:
        out.copyfrom(getattr(np.random.default_rng(), method)(first, second, out.shape))

    return fill


def _argsort(data: NDArray, out: NDArray, axis: int, is_ascend: int) -> None:
    """Ties keep their order, in either direction."""
    values = data.numpy()
    if is_ascend:
        out.copyfrom(values.argsort(axis, kind="stable"))
    else:
        backward = np.flip(values, axis).argsort(axis, kind="stable")
        out.copyfrom(values.shape[axis] - 1 - np.flip(backward, axis))


def _config_threadpool(affinity_mode: int, nthreads: int, cpus: object = None) -> None:
    if nthreads:
        set_num_threads(nthreads)


REGISTERED: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(contrib.PRODUCTS, contrib.multiply),
    f"{_RANDOM}.normal": _filling("normal"),
    f"{_RANDOM}.randint": _filling("integers"),
    f"{_RANDOM}.random_fill": lambda out: _filling("uniform")(1, 10, out),
    f"{_RANDOM}.uniform": _filling("uniform"),
    # It pushes the arguments out, by writing more than most processors' caches hold.
    "cache_flush_cpu_non_first_arg": lambda *args: np.ones(1 << 27, "uint8"),
    "runtime.config_threadpool": _config_threadpool,
    "tvm.contrib.sort.argsort": _argsort,
}
