"""`export_library`, `save` and `load_module`."""

from __future__ import annotations

import base64
import hashlib
import mmap
import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tenloom.driver.cache import write_atomically
from tenloom.driver.gpu.module import DeviceModule
from tenloom.driver.shipping import device_code
from tenloom.driver.shipping.archive import Chunk, chunks_of, damaged
from tenloom.driver.shipping.device_code import is_saved_from
from tenloom.driver.shipping.header import header
from tenloom.driver.shipping.lfs import LFS_ADVICE, is_lfs_pointer
from tenloom.driver.shipping.linking import create_shared, listed
from tenloom.driver.shipping.records import dumps, loads, module_record
from tenloom.driver.shipping.standalone import bitcode, object_file
from tenloom.errors import ArgumentError, diagnosis
from tenloom.runtime.module import FileName, Module, Storable

# This module is the runtime's `Shipping`.
__all__ = [
    "dumps",
    "export_library",
    "is_saved_from",
    "load_module",
    "loads",
    "module_record",
    "save",
]

_BYTES_TO_MAP = 1 << 20  # A smaller file is read, since a map keeps a descriptor open.
_SPELLINGS = {"obj": "o", "s": "asm"}
# The last line of saved LLVM IR: this, the SHA-256 of the text before it, and an archive in base64.
_TRAILER = b"\n; tenloom archive "


def export_library(
    stored: Storable,
    file_name: FileName,
    fcompile: Callable[..., Any] | None,
    addons: Sequence[FileName] | None = None,
    workspace_dir: FileName | None = None,
    **options: Any,
) -> Any:
    path = as_path(file_name)
    if not fcompile and (unknown := sorted(options.keys() - {"cc", "options"})):
        what = f"export_library has no option {unknown[0]!r}"
        raise ArgumentError(diagnosis(what, "It takes fcompile, addons, cc and options."))
    if fcompile and not callable(fcompile):
        what = f"fcompile must be a function, but got {fcompile!r}"
        raise ArgumentError(diagnosis(what, "To name a compiler, write cc='gcc'."))
    addons = listed("addons", addons or ())
    if not (fcompile or addons or any(options.values())):
        return write_file(path, *chunks_of(stored.to_record()))
    with tempfile.TemporaryDirectory(prefix="tenloom-") as folder:
        own = as_path(workspace_dir or folder) / "lib0.o"
        write_file(own, *object_file(stored))
        return (fcompile or create_shared)(str(path), [str(own), *addons], **options)


def save(module: Module, file_name: FileName, fmt: str) -> None:
    path = as_path(file_name)
    fmt = fmt or path.suffix.removeprefix(".")
    if not fmt or fmt in ("so", "dylib", "dll", "tar"):
        raise ArgumentError(
            diagnosis(
                f"cannot tell in which format to save '{path}'",
                "End its name with .o, .h or a format of get_source, or use export_library.",
            )
        )
    write_file(path, _contents(module, _SPELLINGS.get(fmt, fmt)))


def _contents(module: Module, fmt: str) -> bytes:
    if isinstance(module, DeviceModule):
        if fmt == "o" and module.object_code and "ptx" not in module.formats:
            return module.object_code
        return device_code.source_text(module, fmt).encode()
    match fmt:
        case "o":
            return b"".join(object_file(module))
        case "h":
            return header(module).encode()
        case "bc":
            return bitcode(module)
    text = module.get_source(fmt).encode(errors="replace")
    if fmt == "ll":
        return b"%s%s%s %s\n" % (text, _TRAILER, _digest(text), base64.b64encode(dumps(module)))
    return text


def load_module(file_name: FileName, fmt: str) -> Any:
    path = as_path(file_name)
    data, fmt, what = _read(path), fmt or path.suffix.removeprefix("."), f"'{path}'"
    if data.find(b"\0") >= 0:  # Every archive has a zero in its version.
        return loads(data, what)
    if is_lfs_pointer(text := bytes(data)):
        raise ArgumentError(diagnosis(f"cannot load {what}: it is a Git LFS pointer", LFS_ADVICE))
    if fmt in device_code.FORMATS:
        return DeviceModule(path.stem, {fmt: lambda: text.decode("utf-8-sig", "replace")}, {})
    return loads(_archive_in_text(text, what) if _TRAILER in text else text, what)


def _read(path: Path) -> bytes | mmap.mmap:
    """A large file is mapped, so that processes share its weights and none holds a copy."""
    try:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size >= _BYTES_TO_MAP:
                with suppress(OSError):  # Some file systems cannot.
                    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            return file.read()
    except OSError as error:
        raise ArgumentError(diagnosis(f"cannot read '{path}': {error.strerror}")) from None


def _archive_in_text(data: bytes, what: str) -> bytes:
    text, _, trailer = data.rpartition(_TRAILER)
    digest, _, encoded = trailer.partition(b" ")
    if digest != _digest(text):
        raise damaged(what, "Its text has changed. Bring your own IR with pragma 'import_llvm'.")
    try:
        return base64.b64decode(encoded.strip(), validate=True)
    except ValueError:
        raise damaged(what, "Its last line is malformed.") from None


def _digest(text: bytes) -> bytes:
    """Of the words, so that an editor may change the ends of lines."""
    words = text.removeprefix(b"\xef\xbb\xbf").split()
    return hashlib.sha256(b" ".join(words)).hexdigest().encode()


def write_file(path: Path, *chunks: Chunk) -> None:
    """Replace a file whole, or else raise an error that names it."""
    try:
        if path.exists() and not path.is_file():
            with path.open("wb") as file:  # A device or a pipe must stay what it is.
                file.writelines(chunks)
        else:
            write_atomically(Path(os.path.realpath(path)), *chunks)
    except OSError as error:
        raise ArgumentError(diagnosis(f"cannot write '{path}': {error.strerror}")) from None


def as_path(file_name: object) -> Path:
    """The name of a file that the user gave."""
    if not isinstance(file_name, str | os.PathLike) or "\0" in str(file_name):
        raise ArgumentError(diagnosis(f"{file_name!r} is not the name of a file"))
    return Path(file_name)
