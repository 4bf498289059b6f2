"""`T.macro`: statements that are read anew wherever they are called."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from dataclasses import dataclass
from inspect import Parameter, Signature
from typing import Any

from tenloom.errors import DefinitionError, diagnosis
from tenloom.script.reader import Reader
from tenloom.script.source import Source


@dataclass(frozen=True, eq=False)
class Macro:
    """A hygienic one sees the names around its definition, and any other those around its call."""

    name: str
    signature: Signature
    body: list[ast.stmt]
    source: Source
    outer: Mapping[str, Any]
    is_hygienic: bool

    def __call__(self, *args: Any, **keywords: Any) -> MacroCall:
        try:
            bound = self.signature.bind(*args, **keywords)
        except TypeError as fault:
            raise DefinitionError(diagnosis(f"in this call of '{self.name}': {fault}")) from None
        bound.apply_defaults()
        return MacroCall(self, bound.arguments)


@dataclass(frozen=True, eq=False)
class MacroCall:
    macro: Macro
    arguments: dict[str, Any]


class MacroReader(Reader):
    def function(self, node: ast.FunctionDef, hygienic: bool = True) -> Any:  # type: ignore[override]
        args = node.args
        plain = args.posonlyargs + args.args
        defaults = [None] * (len(plain) - len(args.defaults)) + args.defaults
        groups: Any = (
            (Parameter.POSITIONAL_OR_KEYWORD, plain, defaults),
            (Parameter.VAR_POSITIONAL, [args.vararg], [None]),
            (Parameter.KEYWORD_ONLY, args.kwonlyargs, args.kw_defaults),
            (Parameter.VAR_KEYWORD, [args.kwarg], [None]),
        )
        params = [
            Parameter(arg.arg, kind, default=self.value(default) if default else Parameter.empty)
            for kind, *group in groups
            for arg, default in zip(*group, strict=True)
            if arg
        ]
        body = self.statements(node)
        return Macro(node.name, Signature(params), body, self.source, self.outer, bool(hygienic))
