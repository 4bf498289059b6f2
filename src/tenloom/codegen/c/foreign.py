"""Calls to C functions and to Python."""

from __future__ import annotations

import re

from tenloom.codegen.c.dialect import Dialect
from tenloom.codegen.c.names import OWN_PREFIXES
from tenloom.codegen.c.standard import KEYWORDS, LIBRARY
from tenloom.codegen.c.text import code_only, identifiers
from tenloom.codegen.common import defined_in_llvm, describe, foreign_calls, with_used_results
from tenloom.errors import TargetError, diagnosis
from tenloom.ir.foreign import ForeignCall, Language
from tenloom.ir.function import Function

# A pointer, which whoever loads the kernel sets.
CALL_PYTHON = "tenloom_call_python"

_USE_C = "Write the code in C and import it with pragma 'import_c', or build for 'llvm'."


class ForeignCalls:
    """The outside functions of one kernel.

    Imported source and standard headers declare their own functions, and C converts the arguments.
    Any other function gets a prototype with the types of its call.
    """

    def __init__(self, function: Function, dialect: Dialect) -> None:
        calls = foreign_calls(function)
        only_in_llvm = defined_in_llvm(function) - defined_in_c(function)
        if function.llvm_imports and (
            not function.c_imports or any(call.name in only_in_llvm for call in calls)
        ):
            what = f"'{function.name}' imports LLVM IR, which target '{dialect.name}' cannot use"
            raise TargetError(diagnosis(what, _USE_C))
        self._dialect = dialect
        self.imports = tuple(dict.fromkeys(function.c_imports))
        imported = "\n".join(map(code_only, self.imports))
        self.imported_functions = frozenset(re.findall(r"\b(\w+)\s*\(", imported))
        self.python_calls = tuple(call for call in calls if call.language is Language.PYTHON)
        used = with_used_results(function)
        self._prototypes: dict[str, ForeignCall] = {}
        self._results: set[str] = set()
        # A call whose result is used goes first, as only such a call knows the result's type.
        for call in sorted(calls, key=lambda call: call not in used):
            _require_expressible(call, dialect)
            if call.language is Language.C and not self.is_declared_elsewhere(call):
                self._add_prototype(call, call in used)
        macros = re.findall(r"#\s*define\s+(\w+)", imported)
        self.reserved = [*macros, *(call.name for call in calls if call.language is Language.C)]
        if {"complex", "tgmath"} & {*identifiers(imported)}:
            self.reserved.append("I")

    def is_declared_elsewhere(self, call: ForeignCall) -> bool:
        is_known = call.name in self.imported_functions or call.name in LIBRARY
        return is_known or not self._dialect.needs_prototypes

    def declarations(self) -> list[str]:
        lines = []
        for name, call in self._prototypes.items():
            head = f"{name}({self._parameters(call)});"
            is_void = name not in self._results
            lines.append(f"void {head}" if is_void else self._dialect.variable(call.dtype, head))
        if self.python_calls:
            lines.append(
                f"int32_t (*{CALL_PYTHON})(int64_t *failure, int64_t site, int64_t *slots);"
            )
        return lines

    def _add_prototype(self, call: ForeignCall, is_used: bool) -> None:
        first = self._prototypes.setdefault(call.name, call)
        results = {self._dialect.type_name(x.dtype) for x in (first, call)}
        if self._parameters(first) != self._parameters(call) or (is_used and len(results) > 1):
            raise TargetError(
                diagnosis(
                    f"the calls {describe(first)} and {describe(call)} disagree",
                    "Give them the same types, or import a prototype with pragma 'import_c'.",
                )
            )
        if is_used:
            self._results.add(call.name)

    def _parameters(self, call: ForeignCall) -> str:
        return ", ".join(self._dialect.type_name(arg.dtype) for arg in call.args) or "void"


def defined_in_c(function: Function) -> set[str]:
    """The functions and macros that the imported C defines, and does not merely declare or call."""
    source, bodies = "\n".join(map(code_only, function.c_imports)), 1
    macros = re.findall(r"#\s*define\s+(\w+)", source)
    while bodies:
        source, bodies = re.subn(r"\{[^{}]*\}", "@", source)
    return {*macros, *re.findall(r"(\w+)\s*\((?:[^()]|\([^()]*\))*\)\s*@", source)}


def _require_expressible(call: ForeignCall, dialect: Dialect) -> None:
    name, dtypes = call.name, [call.dtype, *(arg.dtype for arg in call.args)]
    target = f"target '{dialect.name}'"
    if call.language is Language.LLVM:
        raise TargetError(diagnosis(f"{target} cannot call the LLVM intrinsic '{name}'", _USE_C))
    if any(dtype.lanes > 1 for dtype in dtypes):
        what = f"the call {describe(call)} passes a vector, which {target} has no type for"
        raise TargetError(diagnosis(what, "Pass scalars or buffers."))
    if call.language is not Language.C:
        return
    if any(dtype.is_half for dtype in dtypes):
        what = f"the call {describe(call)} passes a 16-bit float, which {target} has no type for"
        raise TargetError(diagnosis(what, "Pass a float32, or the bits as a uint16."))
    if not (name.isascii() and name.isidentifier()) or name in KEYWORDS:
        raise TargetError(diagnosis(f"{name!r} is not a name that a C function can have"))
    if name.startswith(OWN_PREFIXES):
        prefixes = " and ".join(map(repr, OWN_PREFIXES))
        why = f"Generated code keeps the prefixes {prefixes}. Rename the function."
        raise TargetError(diagnosis(f"cannot call a C function named '{name}'", why))
