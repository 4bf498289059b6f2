"""`save_json` and `load_json`.

A file is a flat list of nodes, and a node refers only to earlier ones. So depth costs no stack,
sharing is kept, and no file can describe a cycle.
"""

from __future__ import annotations

import json
import zlib
from collections import deque
from typing import Any

import numpy as np

from tenloom.errors import ArgumentError, TenloomError, diagnosis
from tenloom.ir.expr import Expr, Var
from tenloom.ir.saving import nodes  # noqa: F401  (It fills the table.)
from tenloom.ir.saving.forms import COUNT, Malformed, excerpt, require
from tenloom.ir.saving.kinds import KINDS, kind_of, reachable
from tenloom.ir.stmt import Stmt
from tenloom.ir.visit import Descent, descend, ordered

VERSION = 3
_MEMBERS = ["format", "version", "checksum", "root", "nodes"]


def save_json(node: Any) -> str:
    """Tensors, expressions, schedules or lowered modules, or lists and dicts of them, as JSON.

    What is shared stays shared. To use a schedule afterwards, save it along with its tensors.
    """
    values = list(reachable([node], {}))
    stand_ins = {id(own): x for value in values for own, x in kind_of(value).stand_ins(value)}
    writer = _Writer(stand_ins)
    # The order in which variables were made decides the order of terms in generated code.
    values = list(reachable([node], stand_ins)) if stand_ins else values
    for value in [*ordered(x for x in values if isinstance(x, Var)), node]:
        root = descend(writer.number(value))
    head = {"format": "tenloom", "version": VERSION, "checksum": _checksum(root, writer.records)}
    lines = ",\n".join(map(json.dumps, writer.records))
    return f'{json.dumps(head)[:-1]}, "root": {root}, "nodes": [\n{lines}\n]}}\n'


def load_json(json_str: str | bytes) -> Any:
    """What `save_json` saved. Loading runs none of it."""
    if not isinstance(json_str, str | bytes):
        raise ArgumentError(
            diagnosis(
                f"load_json takes text, but got a {type(json_str).__name__}",
                "Read the file first, as in load_json(path.read_bytes()).",
            )
        )
    try:
        text = json_str.removeprefix("\ufeff") if isinstance(json_str, str) else json_str
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise _damaged(f"It is not JSON: {error}") from None
    _check_version(document)
    try:
        return _Reader().read(document)
    except (Malformed, RecursionError) as fault:
        raise _damaged(str(fault)) from None


def _checksum(root: Any, records: Any) -> str:
    """Of the content, so that any layout and any order of members gives the same."""
    text = json.dumps([root, records], sort_keys=True, separators=(",", ":"))
    return f"{zlib.crc32(text.encode()):08x}"


def _damaged(why: str) -> TenloomError:
    what = "cannot load this file, which is damaged"
    return ArgumentError(diagnosis(what, f"{why.rstrip('.')}.", "Save it again from its source."))


def _check_version(document: Any) -> None:
    if not isinstance(document, dict) or document.get("format") != "tenloom":
        raise ArgumentError(
            diagnosis(
                "cannot load this JSON, which tenloom's save_json did not write",
                'It lacks "format": "tenloom". Files that TVM saved are not read.',
            )
        )
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise _damaged(f"Its version is {excerpt(version)}")
    if version > VERSION:
        raise ArgumentError(
            diagnosis(
                f"cannot load this file, which is in version {version} of the format",
                f"This tenloom reads up to version {VERSION}. Install a newer one.",
            )
        )


class _Writer:
    def __init__(self, stand_ins: dict[int, Any]) -> None:
        self.records: list[dict[str, Any]] = []
        self._stand_ins = stand_ins
        self._numbers: dict[object, tuple[int, Any]] = {}  # Holding a value keeps its id its own.
        self._open: set[int] = set()

    def number(self, value: Any) -> Descent[int]:
        value = self._stand_ins.get(id(value), value)
        value = value.item() if isinstance(value, np.generic) else value
        # Whether equal strings or numbers are one object is an accident, and must not show.
        key = (
            (kind_of(value).name, repr(value))
            if isinstance(value, str | int | float)
            else id(value)
        )
        if key in self._numbers and not isinstance(value, Stmt):
            return self._numbers[key][0]
        kind = kind_of(value)
        try:
            require(id(value) not in self._open, "It contains itself")
            kind.check(value)
        except Malformed as fault:
            raise ArgumentError(diagnosis(f"cannot save this {kind.name}", f"{fault}.")) from None
        self._open.add(id(value))
        record = {"kind": kind.name}
        for field in kind.fields:
            part, numbers = field.of(value), deque[int]()
            for child in field.form.children(part):
                known = isinstance(child, Expr) and self._numbers.get(id(child))
                numbers.append(known[0] if known else (yield self.number(child)))
            record[field.name] = field.form.write(part, lambda _: numbers.popleft())
            if record[field.name] == field.usual:
                del record[field.name]
        self._open.remove(id(value))
        self._numbers[key] = len(self.records), value
        self.records.append(record)
        return len(self.records) - 1


class _Reader:
    def __init__(self) -> None:
        self._values: list[Any] = []
        self._placed: set[int] = set()

    def read(self, document: dict[str, Any]) -> Any:
        _check_members({"checksum": "", **document}, _MEMBERS)
        root, records = document["root"], document["nodes"]
        require(isinstance(records, list), "Its nodes are not a list")
        if "checksum" in document and document["checksum"] != _checksum(root, records):
            raise Malformed("It does not match its checksum. If you edited it, remove the checksum")
        for number, record in enumerate(records):
            try:
                self._values.append(self._value(record))
            # Constructors and primitives get whatever the file holds, and may fail in any way.
            except Exception as error:
                raise Malformed(f"Node {number}, {excerpt(record)}: {error}") from None
        return self._follow(root, (object,))

    def _value(self, record: Any) -> Any:
        name = record.get("kind") if isinstance(record, dict) else None
        if not isinstance(name, str) or (kind := KINDS.find(name)) is None:
            raise Malformed(f"{excerpt(name)} is no kind of node that this tenloom knows")
        record = {x.name: x.usual for x in kind.fields if x.usual is not ...} | record
        _check_members(record, ["kind", *(field.name for field in kind.fields)])
        value = kind.make(*(x.form.read(record[x.name], self._follow) for x in kind.fields))
        kind.check(value)
        return value

    def _follow(self, data: Any, types: tuple[type, ...]) -> Any:
        number = COUNT.read(data, self._follow)
        require(number < len(self._values), f"{number} is not the number of an earlier node")
        value = self._values[number]
        require(isinstance(value, types), f"node {number} is of the wrong kind for its place")
        if isinstance(value, Stmt):
            # Passes visit every occurrence, so sharing could hide a program of any size.
            require(number not in self._placed, f"the statement {number} is used twice")
            self._placed.add(number)
        return value


def _check_members(record: dict[str, Any], names: list[str]) -> None:
    if record.keys() != set(names):
        missing = [f"{excerpt(name)} is missing" for name in names if name not in record]
        extra = [f"{excerpt(name)} does not belong" for name in record if name not in names]
        raise Malformed(", and ".join(missing + extra[:3]))
