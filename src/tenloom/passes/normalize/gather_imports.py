"""Moving imported source out of the body."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tenloom.ir.foreign import Import, Language
from tenloom.ir.function import Function
from tenloom.ir.visit import rewrite_statements, statements


def gather_imports(function: Function) -> Function:
    """Give the function each distinct text that an `Import` in its body holds."""
    found = [stmt for stmt in statements(function.body) if isinstance(stmt, Import)]
    if not found:
        return function

    known = [Import(Language.LLVM, text) for text in function.llvm_imports]
    known += [Import(Language.C, text) for text in function.c_imports]
    llvm, c = distinct_texts(known + found)
    body = rewrite_statements(function.body, lambda x: [] if isinstance(x, Import) else [x])
    return replace(function, body=body, llvm_imports=llvm, c_imports=c)


def distinct_texts(imports: Sequence[Import]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Those in LLVM, where the last definition counts, and in C, where the first must stay."""
    llvm = dict.fromkeys(x.text for x in reversed(imports) if x.language is Language.LLVM)
    c = dict.fromkeys(x.text for x in imports if x.language is Language.C)
    return tuple(reversed(llvm)), tuple(c)
