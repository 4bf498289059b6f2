"""What a piece of code may read, by its bytecode.

`len(self.sizes) * CONFIG["scale"]` has three accesses. The attribute `sizes` is used only for its
length, the global `CONFIG` only for its item "scale", and that item in any way at all.
"""

from __future__ import annotations

import dis
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

from tenloom.frontend.jit.values import identifiers


class Via(Enum):
    GLOBAL = auto()
    CELL = auto()
    ATTRIBUTE = auto()
    ITEM = auto()
    IMPORT = auto()
    LENGTH = auto()


class Access(NamedTuple):
    """One step to a value. `key` is a name, or an item's constant subscript."""

    via: Via
    key: Any = None


# All that is done with a value is this access, or with None, anything.
Use = Access | None

_LOADS = {
    **dict.fromkeys(["LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"], Via.GLOBAL),
    **dict.fromkeys(["LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"], Via.CELL),
    **dict.fromkeys(["LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"], Via.ATTRIBUTE),
    "IMPORT_NAME": Via.IMPORT,
}
_CONSTANTS = {"LOAD_CONST", "LOAD_SMALL_INT"}
_IGNORED = {"EXTENDED_ARG", "NOP", "PRECALL", "PUSH_NULL"}
_TYPE_TESTS = {"isinstance", "type", "isscalar", "hasattr", "__class__"}
_LOOKUPS = {"getattr", "hasattr"}
_BY_STRING = {"attrgetter", "methodcaller", "__getattribute__"}


@dataclass
class Accesses:
    """`updated` are read only to be written back, as in `self.calls += 1`.

    `optional` are the attributes that the code asks for by a string, and so may be absent. It may
    ask for any of its `strings` if `takes_strings`, and for anything at all if `computes_names`.
    Any attribute that it reads may be absent if it `expects_absence`.
    """

    read: list[tuple[Access, Use]] = field(default_factory=list)
    updated: list[Access] = field(default_factory=list)
    optional: list[str] = field(default_factory=list)
    strings: list[str] = field(default_factory=list)
    takes_strings: bool = False
    computes_names: bool = False
    expects_absence: bool = False
    tests_types: bool = False
    looks_up: bool = False  # As `in` and `get` do, with no error for a missing key.
    makes_integer_table: bool = False


@lru_cache(maxsize=1024)
def accesses(code: CodeType) -> Accesses:
    """Those of `code` itself, without its inner functions."""
    steps = [x for x in dis.get_instructions(code) if x.opname not in _IGNORED]
    # An augmented assignment starts where its target does.
    targets = {_start(x) for x in steps if x.opname == "BINARY_OP" and x.argrepr.endswith("=")}
    found = Accesses(strings=[*identifiers(code.co_consts)])
    found.looks_up = any(
        x.opname == "CONTAINS_OP" or x.argval in ("get", "KeyError") for x in steps
    )
    found.makes_integer_table = any(_is_integer_table(steps, n) for n in range(len(steps)))
    for text in code.co_consts if "format" in code.co_names else ():
        for replacement in re.findall(r"\{[^{}:!]*", text) if isinstance(text, str) else ():
            found.optional += identifiers(tuple(re.findall(r"\.(\w+)", replacement)))  # "{0.name}"
    for n, step in enumerate(steps):
        if step.opname == "MATCH_CLASS":
            found.tests_types = found.takes_strings = True
        if (access := _access(steps, n)) is None:
            continue
        if _start(step) in targets - {None}:
            found.updated.append(access)
            continue
        found.read.append((access, _use(steps, n)))
        if access.via is Via.ITEM:
            continue
        found.tests_types |= access.key in _TYPE_TESTS
        found.takes_strings |= access.key in _BY_STRING
        found.expects_absence |= access.key == "AttributeError"
        if access == (Via.GLOBAL, "vars"):
            found.read.append((Access(Via.ATTRIBUTE, "__dict__"), None))
        elif access.via is Via.GLOBAL and access.key in _LOOKUPS:
            _note_lookup(found, steps[n:])
    return found


def _access(steps: Sequence[dis.Instruction], n: int) -> Access | None:
    step = steps[n]
    if step.opname in _LOADS:
        return Access(_LOADS[step.opname], step.argval)
    is_subscript = step.opname == "BINARY_SUBSCR" or (step.opname, step.argrepr) == (
        "BINARY_OP",
        "[]",
    )
    if is_subscript and steps[n - 1].opname in _CONSTANTS and not step.is_jump_target:
        return Access(Via.ITEM, key) if type(key := steps[n - 1].argval) in (int, str) else None
    return None


def _use(steps: Sequence[dis.Instruction], n: int) -> Use:
    """What becomes of the value that step `n` gives. Some step follows it, if only a return."""
    following = steps[n + 1]
    if following.opname in ("LOAD_ATTR", "LOAD_METHOD"):
        return _access(steps, n + 1)
    if following.opname in _CONSTANTS and (item := _access(steps, n + 2)):
        return item if item.via is Via.ITEM else None
    if following.opname == "CALL" and following.arg == 1:
        first = next((x for x in steps if _start(x) == _start(following)), following)
        if _start(first) and (first.opname, first.argval) == ("LOAD_GLOBAL", "len"):
            return Access(Via.LENGTH)
    return None


def _is_integer_table(steps: Sequence[dis.Instruction], n: int) -> bool:
    """Whether step `n` gives a set or a dict whose keys may hold integers."""
    step = steps[n]
    if step.opname == "LOAD_CONST":
        return isinstance(step.argval, frozenset) and has_integer_keys(step.argval)
    if step.opname == "BUILD_CONST_KEY_MAP":
        return has_integer_keys(steps[n - 1].argval)
    if step.opname not in ("BUILD_MAP", "BUILD_SET") or not (step.arg and (start := _start(step))):
        return False
    inside = [x for x in steps[:n] if (_start(x) or start) > start]
    return not inside or not isinstance(inside[0].argval, str) or inside[0].opname != "LOAD_CONST"


def has_integer_keys(keys: Iterable[Any]) -> bool:
    return any(type(x) is int or (type(x) is tuple and has_integer_keys(x)) for x in keys)


def _note_lookup(found: Accesses, steps: Sequence[dis.Instruction]) -> None:
    """Note where the name comes from in the call of `getattr` that `steps` start with."""
    arguments: list[dis.Instruction] = []  # The last step of each so far.
    for step in steps[1:]:
        start = _start(step)
        if start is None or "JUMP" in step.opname:
            break
        if start == _start(steps[0]):
            name = (
                arguments[1] if step.opname == "CALL" and step.arg == len(arguments) > 1 else step
            )
            if name.opname == "LOAD_CONST":
                found.optional += identifiers(name.argval)
                return
            if name.opname.startswith("LOAD_"):
                found.takes_strings = True
                return
            break
        # An operation takes the place of its operands, which lie within it in the source.
        arguments = [x for x in arguments if (_start(x) or start) < start]
        arguments += [step] * (2 if step.opname.count("LOAD_FAST") == 2 else 1)
    found.computes_names = True


def _start(step: dis.Instruction) -> tuple[int, int] | None:
    where = step.positions
    return (
        None if where is None or where.col_offset is None else (where.lineno or 0, where.col_offset)
    )
