"""Modules in the text form: `from tenloom.script import ir as I`."""

from tenloom.script.definitions import ir_module, named

__all__ = ["ir_module", "named"]
