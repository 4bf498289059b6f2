"""A tag for every operation that is defined in a block or a function."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tenloom.errors import DefinitionError, diagnosis

_current: ContextVar[str | None] = ContextVar("tag", default=None)


class _TagError(DefinitionError, ValueError):
    """TVM raises a `ValueError`."""


@contextmanager
def tag_scope(tag: str) -> Iterator[None]:
    """Give `tag` to the operations defined in a `with` block, or in a decorated function."""
    if (outer := _current.get()) is not None:
        what = f"the tag_scope {tag!r} is inside the tag_scope {outer!r}"
        raise _TagError(diagnosis(what, "They do not nest. Leave one of them out."))
    token = _current.set(tag)
    try:
        yield
    finally:
        _current.reset(token)


def scoped(tag: str) -> str:
    """`tag`, or if none is given, the scope's."""
    return tag or _current.get() or ""
