"""Signals that arrive while a graph's loop runs: the Python side of `signals.ll`."""

from __future__ import annotations

import ctypes

from tenloom.runtime.support import jit


@jit.once
def poller() -> jit.Library:
    """The library that exports `tenloom_poll`."""
    return jit.load_support("signals.ll", ["tenloom_poll"])


def raised(address: int) -> BaseException:
    """Take the exception that `tenloom_poll` has left in a failure record."""
    error: BaseException = ctypes.cast(address, ctypes.py_object).value
    ctypes.pythonapi.Py_DecRef(ctypes.py_object(error))
    return error
