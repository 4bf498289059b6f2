"""The machine and the libraries that the figures come from."""

from __future__ import annotations

import platform
from importlib.metadata import version

from threadpoolctl import threadpool_info

import tenloom as tl


def report() -> str:
    target = tl.target.Target("llvm")
    blas = next(library for library in threadpool_info() if library["user_api"] == "blas")
    names = "torch", "halide", "onnxruntime", "openvino", "numba"
    peers = ", ".join(f"{name} {version(name)}" for name in names)
    return (
        f"Measured on {tl.runtime.num_threads()} cores of a `{target.cpu}` CPU with "
        f"{8 * target.vector_bytes}-bit vectors, under Python {platform.python_version()}.\n"
        f"The peers are NumPy {version('numpy')} on {blas['internal_api']} {blas['version']} "
        f"with its `{blas['architecture']}` kernels,\n{peers}."
    )
