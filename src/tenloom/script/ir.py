"""Modules in the text form: `from tenloom.script import ir as I`."""

from tenloom.script.definitions import ir_module, module_attrs, named

__all__ = ["ir_module", "module_attrs", "named"]
