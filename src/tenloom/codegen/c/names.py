"""Identifiers for the user's variables and buffers, and for temporaries."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tenloom.codegen.c.standard import KEYWORDS, LIBRARY, MACROS
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import Var

# Types, and macros such as INT8_MAX, M_PI and cl_khr_fp64.
_LOOKS_STANDARD = re.compile(r"\w+_t|cl_\w+|(?:[A-Z][A-Z0-9]+|M)_[A-Z0-9_]+")
OWN_PREFIXES = ("tl_", "tenloom_")


def identifier(name: str) -> str:
    """The ASCII letters and digits of `name`, with an underscore for each gap."""
    bare = "".join(x for x in unicodedata.normalize("NFKD", name) if not unicodedata.combining(x))
    return "_".join(re.findall(r"[A-Za-z0-9]+", bare))


@dataclass
class _Binding:
    name: str
    is_read: bool = False


class Names:
    """No name hides another that is in scope."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._taken = {*KEYWORDS, *MACROS, *LIBRARY, *reserved}
        self._bindings: dict[Var | Buffer, _Binding] = {}
        self._scopes: list[list[_Binding]] = []
        self._counts: Counter[str] = Counter()

    @contextmanager
    def scope(self) -> Iterator[list[str]]:
        """A block. On leaving it, the list has statements that excuse the names never read."""
        excuses: list[str] = []
        self._scopes.append([])
        yield excuses
        for binding in self._scopes.pop():
            self._taken.remove(binding.name)
            if not binding.is_read:
                excuses.append(f"(void){binding.name};")

    def bind(self, thing: Var | Buffer) -> str:
        stem = identifier(thing.name)
        if not stem[:1].isalpha() or f"{stem}_".startswith(OWN_PREFIXES):
            stem = f"v{stem}"
        first = f"{stem}_" if _LOOKS_STANDARD.fullmatch(stem) else stem
        options = itertools.chain([first], (f"{stem}_{n}" for n in itertools.count(1)))
        name = next(option for option in options if option not in self._taken)
        self._taken.add(name)
        self._bindings[thing] = _Binding(name)
        self._scopes[-1].append(self._bindings[thing])
        return name

    def read(self, thing: Var | Buffer) -> str:
        self._bindings[thing].is_read = True
        return self._bindings[thing].name

    def written(self, thing: Var | Buffer) -> str:
        return self._bindings[thing].name

    def fresh(self, stem: str) -> str:
        """A numbered name that nothing else in the function will have."""
        while True:
            self._counts[stem] += 1
            name = f"{stem}{self._counts[stem]}"
            if name not in self._taken:
                self._taken.add(name)
                return name
