"""Moving imported source out of the body."""

from __future__ import annotations

from dataclasses import replace

from tenloom.ir.foreign import Import, Language
from tenloom.ir.function import Function
from tenloom.ir.visit import rewrite_statements, statements


def gather_imports(function: Function) -> Function:
    """Give the function each distinct text that an `Import` in its body holds."""
    found = [stmt for stmt in statements(function.body) if isinstance(stmt, Import)]
    if not found:
        return function

    def texts(language: Language, known: tuple[str, ...]) -> list[str]:
        return [*known, *(x.text for x in found if x.language is language)]

    # In LLVM the last definition counts, and in C a declaration must come before its uses.
    last_first = dict.fromkeys(reversed(texts(Language.LLVM, function.llvm_imports)))
    return replace(
        function,
        body=rewrite_statements(function.body, lambda x: [] if isinstance(x, Import) else [x]),
        llvm_imports=tuple(reversed(last_first)),
        c_imports=tuple(dict.fromkeys(texts(Language.C, function.c_imports))),
    )
