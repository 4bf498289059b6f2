"""The stored form of programs.

Loading must be quick, so instructions are plain JSON. They refer by number to a table of values,
and to a list of sizes in the form of `save_json`.
"""

from __future__ import annotations

import json
import typing
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

from tenloom.ir.expr import Expr
from tenloom.ir.saving.files import load_json, save_json
from tenloom.relax.backend import program as p
from tenloom.relax.backend.program import Fault, Home, Program, Value
from tenloom.relax.backend.writing.assembler import Assembler
from tenloom.runtime.module import Module

# Stored programs hold these names, and the fields of each in order.
_KINDS = {x.__name__: x for x in (Program, Home, Fault, *typing.get_args(p.Instruction))}


def saved(programs: Sequence[Program]) -> dict[str, bytes]:
    """The blobs that hold some programs."""
    sizes: dict[Expr, int] = {}
    values: dict[Value, int] = {}

    def parts(item: Any) -> list[Any]:
        return [encoded(getattr(item, field.name)) for field in fields(item)]

    def encoded(item: Any) -> Any:
        match item:
            case Expr():
                return {"size": sizes.setdefault(item, len(sizes))}
            case Value():
                return {"value": values.setdefault(item, len(values))}
            case Home() | Fault():
                return {type(item).__name__: [item.value]}
            case list() | tuple():
                return list(map(encoded, item))
        return {type(item).__name__: parts(item)} if is_dataclass(item) else item

    tables = {"programs": encoded(programs), "values": list(map(parts, values))}
    blobs = {name: json.dumps(table, separators=(",", ":")) for name, table in tables.items()}
    return {name: text.encode() for name, text in (blobs | {"sizes": save_json([*sizes])}).items()}


def restored(blobs: Mapping[str, Any]) -> list[Program]:
    """The programs that `saved` gave these blobs for."""
    tables = {"size": load_json(bytes(blobs["sizes"]))}

    def decoded(item: dict[str, Any]) -> Any:
        [(kind, content)] = item.items()
        return tables[kind][content] if kind in tables else _KINDS[kind](*content)

    tables["value"] = [Value(*x) for x in json.loads(bytes(blobs["values"]), object_hook=decoded)]
    programs: list[Program] = json.loads(bytes(blobs["programs"]), object_hook=decoded)
    return programs


def from_version_1(blob: Any, kernels: Mapping[str, Module]) -> list[Program]:
    """A program was a table of values, comparisons of sizes, and kernel calls on those values."""
    return [_migrated(kernels, *program) for program in load_json(bytes(blob))]


def _migrated(
    kernels: Mapping[str, Module],
    name: str,
    params: Sequence[Any],
    rows: Sequence[Any],
    demands: Sequence[Any],
    steps: Sequence[Any],
    result: Any,
) -> Program:
    values: list[Any] = []
    blocks: dict[object, int] = {}
    for number, (label, dtype, shape, home, place) in enumerate(rows):
        match home:
            case "parameter":
                home, place = Home.PARAMETER, number
            case "scratch" | "fresh":
                key = home, place if home == "scratch" else number
                home, place = Home.BLOCK, blocks.setdefault(key, len(blocks))
            case "view":
                home, place = values[place].home, values[place].place
            case "shape":
                home = Home.SIZES
        values.append(
            shape[0] if home == "scalar" else Value(label, dtype, shape, Home(home), place)
        )

    def nested(nest: Any) -> Any:
        return values[nest] if isinstance(nest, int) else list(map(nested, nest))

    code = Assembler(name, list(p.flattened(nested(params))))
    code.block_count = len(blocks)
    for demand in demands:
        code.require_equal(*demand)
    for value in (x for x in values if isinstance(x, Value)):
        code.checked(value)
    unallocated = {n for n, row in enumerate(rows) if row[3] in ("scratch", "fresh")}
    for kernel, numbers in steps:
        for number in (n for n in numbers if n in unallocated):
            unallocated.remove(number)
            code.allocate(values[number])
        code.call(kernel, kernels[kernel].prototype, nested(numbers))
    firsts = [next(p.flattened(x), None) for x in nested(params)]
    keywords = [x.name.partition("[")[0] if x else "" for x in firsts]
    return code.finished(keywords, nested(params), nested(result), "unknown line")
