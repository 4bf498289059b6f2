"""Git LFS leaves a short text in place of a large file that it has not fetched."""

from typing import Any

LFS_ADVICE = "Fetch the file that it stands for, with 'git lfs pull'."
_POINTER = b"version https://git-lfs"


def is_lfs_pointer(data: Any) -> bool:
    """Whether a file that starts with the bytes `data` is such a text."""
    return bytes(data[: len(_POINTER)]) == _POINTER
