"""The checking interpreter: slow, strict, and the judge of what a program means."""

from tenloom.interp.foreign import Native
from tenloom.interp.interpreter import Interpreter
from tenloom.interp.memory import Stats

__all__ = ["Interpreter", "Native", "Stats"]
