"""One line of the tuning log: its records, or what is wrong with it."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Any

Record = dict[str, Any]

_GAP = re.compile(r"[\s,\ufeff]*")  # Joined logs may have a byte-order mark before any record.
# What the parser cannot take of a line that ends inside a string, a number or a word.
_CUT_TOKEN = re.compile(r'"([^"\\]|\\.)*\\?|[\w.+-]*')


class DamagedLineError(ValueError):
    """The line holds something that is no record."""


class TornLineError(DamagedLineError):
    """The line ends inside a record, as it does if its writer crashed."""


def is_whole(line: str) -> bool:
    """Whether the line looks like one record, as far as can be seen without parsing it."""
    return line.startswith("{") and line.endswith("}") and line.count("{") == line.count("}")


def objects_in(line: str) -> list[Record]:
    objects, line, end = [], line.rstrip(), 0
    while (gap := _GAP.match(line, end)) and (start := gap.end()) < len(line):
        if line[start] != "{":
            raise DamagedLineError(f"no JSON object starts at column {start + 1}")
        try:
            found, end = json.JSONDecoder().raw_decode(line, start)
        except json.JSONDecodeError as error:
            if _CUT_TOKEN.fullmatch(line, error.pos):
                raise TornLineError from None
            raise DamagedLineError(
                f"it is not JSON at column {error.colno} ({error.msg})"
            ) from None
        except (ValueError, RecursionError):
            raise DamagedLineError("it has a value that is too large to read") from None
        objects.append(found)
    return objects


def require_members(record: Record) -> None:
    """Refuse a record that lacks a member that is read, or has one of the wrong type."""

    def require(name: str, kind: Any, holds: Callable[[Any], bool] = lambda _: True) -> None:
        if name not in record:
            raise DamagedLineError(f"it has no member '{name}'")
        if not (isinstance(record[name], kind) and holds(record[name])):
            raise DamagedLineError(f"its '{name}' cannot be {record[name]!r:.60}")

    require("version", int)
    require("kind", str, lambda kind: kind in ("trial", "best"))
    require("program", str)
    require("machine", dict)
    if record["kind"] == "best":
        require("steps", dict | None)
        return
    require("decisions", dict, lambda taken: all(isinstance(x, int | str) for x in taken.values()))
    if "failure" not in record or "ratio" in record:
        require("ratio", int | float, lambda ratio: ratio > 0)
    if "failure" not in record or "setting" in record:  # Some decisions make no schedule at all.
        require("setting", str)
        require("schedule", str)
