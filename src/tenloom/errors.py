"""Error types. A `TenloomError` is about the user's program; an `InternalError` is our fault."""

import contextlib
import os
import sys
from types import FrameType

_OURS = os.path.dirname(__file__) + os.sep, contextlib.__file__  # That runs our `with` blocks.


class TenloomError(RuntimeError):
    """Base of every error about the user's program or arguments."""


class DefinitionError(TenloomError, ValueError):
    """An expression or a tensor definition is malformed."""


class ScheduleError(TenloomError, ValueError):
    """A schedule is illegal."""


class BoundsError(TenloomError):
    """An access is out of range, or a run-time value breaks a condition of the program."""


class ArgumentError(TenloomError, ValueError):
    """The arguments given to `build` or to a kernel do not fit the program."""


class TargetError(TenloomError, ValueError):
    """A target is unknown, or cannot do what the program asks."""


class InternalError(AssertionError):
    """The compiler broke one of its own rules."""


def is_ours(frame: FrameType) -> bool:
    """Whether `frame` runs tenloom's code, and not the user's."""
    return frame.f_code.co_filename.startswith(_OURS)


def user_line() -> str:
    """The innermost caller outside tenloom, as `file.py:line`."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and is_ours(frame):
        frame = frame.f_back
    if frame is None:
        return "unknown line"
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"


class Diagnosis(str):
    """An error's text. Its `parts` are what went wrong and the details, without the place."""

    parts: tuple[str, ...]


def diagnosis(what: str, *details: str, line: str | None = None) -> str:
    """An error's text: what went wrong and where, then why and the way out, a line each."""
    text = Diagnosis("\n  ".join([f"{what} ({line or user_line()})", *details]))
    text.parts = what, *details
    return text
