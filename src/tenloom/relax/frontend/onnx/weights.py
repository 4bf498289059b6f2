"""The tensors that a model stores, as constants that read its files through a memory map."""

from __future__ import annotations

import math
import mmap
import os
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from tenloom.driver.shipping.lfs import LFS_ADVICE, is_lfs_pointer
from tenloom.errors import TenloomError
from tenloom.relax.expr import Expr
from tenloom.relax.frontend.onnx.values import Array, Narrow, constant_value, is_narrow, type_name
from tenloom.topi.shapes import refuse

# The bytes that were cut out of tensors. Each is under the identity of its tensor, and beside it.
Inline = Mapping[int, tuple[Any, memoryview]]


class MappedFile:
    """`data` has the bytes of a plain file, which are read only when they are used."""

    def __init__(self, path: Path) -> None:
        self.path, self._status = path.absolute(), path.stat()
        if not stat.S_ISREG(self._status.st_mode):  # Opening a pipe would wait for a writer.
            raise OSError(0, "it is not a plain file")
        with path.open("rb") as file:
            size, descriptor = self._status.st_size, file.fileno()
            self.data = memoryview(
                mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ) if size else b""
            )

    @property
    def was_written(self) -> bool:
        """A file that was only removed, or replaced by another, keeps its bytes for the map."""
        try:
            now, then = self.path.stat(), self._status
        except OSError:
            return False
        is_same = (now.st_size, now.st_mtime_ns) == (then.st_size, then.st_mtime_ns)
        return os.path.samestat(now, then) and not is_same


class Weights:
    """`file` is the model's, if it has one. `inline` has the bytes of its large initializers."""

    def __init__(self, file: MappedFile | None, inline: Inline) -> None:
        self._path, self._inline = file.path if file else None, inline
        self._files: dict[str | None, MappedFile] = {None: file} if file else {}
        # By the identity of each graph, which is kept so that no other takes it.
        self._initializers: dict[int, tuple[Any, dict[str, Any]]] = {}

    def check_unchanged(self) -> None:
        """Reading the map of a file that has since been cut short would end the process."""
        for file in self._files.values():
            if file.was_written:
                refuse(f"'{file.path}' has changed since it was read", "Compile it again.")

    def initializers(self, graph: Any) -> dict[str, Any]:
        """A graph's constants by name, which are the same objects each time."""
        if id(graph) not in self._initializers:
            found = {x.name: self.value(x, x.name) for x in graph.initializer}
            found |= {x.values.name: self.value(x, x.values.name) for x in graph.sparse_initializer}
            self._initializers[id(graph)] = graph, found
        return self._initializers[id(graph)][1]

    def value(self, tensor: Any, name: str) -> Expr | Narrow:
        """The constant for a `TensorProto` or a `SparseTensorProto`."""
        is_sparse = isinstance(tensor, onnx.SparseTensorProto)
        try:
            if any(extent < 0 for extent in tensor.dims):
                raise ValueError("An extent is negative")
            array = self._densified(tensor, name) if is_sparse else self._array(tensor, name)
        except TenloomError:
            raise
        except (ValueError, IndexError, TypeError, MemoryError) as fault:
            refuse(f"the data of '{name}' does not fit its shape {tuple(tensor.dims)}", f"{fault}.")
        return constant_value(array, name)

    def _densified(self, sparse: Any, name: str) -> Array:
        values, places = self._array(sparse.values, name), self._array(sparse.indices, name)
        dense = np.zeros(tuple(sparse.dims), values.dtype)
        if (places < 0).any():
            raise ValueError("An index is negative")
        if places.ndim == 1:
            dense.reshape(-1)[places] = values
        else:
            dense[tuple(places.T)] = values
        return dense

    def _array(self, tensor: Any, name: str) -> Array:
        dtype = np.dtype(type_name(tensor.data_type, f"'{name}'"))
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            data = self._external(tensor, name, dtype)
        elif tensor.HasField("raw_data"):
            data = tensor.raw_data
        elif id(tensor) in self._inline:
            _, data = self._inline[id(tensor)]
        else:
            return np.asarray(onnx.numpy_helper.to_array(tensor))
        if is_narrow(dtype.name) and len(data) != math.prod(tensor.dims):  # Several in a byte.
            packed = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type)
            packed.raw_data = bytes(data)
            return np.asarray(onnx.numpy_helper.to_array(packed))
        if dtype.kind == "b":  # A kernel takes no byte but 0 and 1 for one.
            return np.frombuffer(data, np.uint8).astype(bool).reshape(tuple(tensor.dims))
        return np.frombuffer(data, dtype).reshape(tuple(tensor.dims))

    def _external(self, tensor: Any, name: str, dtype: np.dtype[Any]) -> memoryview:
        entries = {x.key: x.value for x in tensor.external_data}
        location = entries.get("location", "")
        if location not in self._files:
            self._files[location] = self._open(location, name)
        data, start = self._files[location].data, int(entries.get("offset", 0))
        whole = math.prod(tensor.dims) * dtype.itemsize
        length = int(entries.get("length", len(data) - start if is_narrow(dtype.name) else whole))
        if start < 0 or length < 0 or start + length > len(data):
            refuse(
                f"the weights file '{location}' is too short",
                f"It has {len(data)} bytes, and '{name}' is the {length} from byte {start}.",
            )
        return data[start : start + length]

    def _open(self, location: str, name: str) -> MappedFile:
        if self._path is None:
            refuse(
                f"'{name}' is in the file '{location}', and a ModelProto has no folder to look in",
                "Give the model's path, or let onnx.load read the weights.",
            )
        if not _stays_with(self._path, location):
            refuse(
                f"the path to '{name}', {location!r}, leaves the model's folder",
                "Weights are read only from that folder and those inside it.",
            )
        try:
            file = MappedFile(self._path.parent / location)
        except OSError as fault:
            what = f"cannot read the weights file '{location}': {fault.strerror}"
            refuse(what, f"It holds '{name}', and belongs in '{self._path.parent}'.")
        if is_lfs_pointer(file.data):
            refuse(f"the weights file '{location}' is a Git LFS pointer", LFS_ADVICE)
        return file


def _stays_with(model: Path, location: str) -> bool:
    """Whether a path from the model's folder stays in it, once links are followed.

    Hugging Face's cache keeps files under their hashes in a folder "blobs", and links names to
    them. So the weights of a model that is such a link may be one too, into the same folder.
    """
    if "\0" in location or os.path.isabs(location) or ".." in Path(location).parts:
        return False
    real = Path(os.path.realpath(model.parent / location))
    is_cached = real.parent == model.resolve().parent and real.parent.name == "blobs"
    return is_cached or real.is_relative_to(model.parent.resolve())
