"""A program as text, for people to read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from tenloom.ir.expr import ZERO
from tenloom.relax.backend import program as p


def listing(program: p.Program) -> str:
    """The instructions, one to a line."""
    params = ", ".join(map(_declared, program.inputs))
    lines = [*_lines(program.body), f"return {_shown(program.result)}"]
    return "\n  ".join([f"{program.name}({params}):", *lines])


def _lines(body: Sequence[p.Instruction]) -> Iterator[str]:
    for instruction in body:
        match instruction:
            case p.Require(condition):
                yield f"require {condition}"
            case p.Allocate(value):
                yield f"allocate {_declared(value)} in block {value.place}"
            case p.KernelCall(kernel, args, _, layers):
                note = f"  # {', '.join(layers)}" if layers else ""
                yield f"{kernel}{_shown(args)}{note}"
            case p.Read(variables, source):
                yield f"read {_shown(variables)} from {_shown(source)}"
            case p.Assign(variables, sizes):
                yield f"{_shown(variables)} = {_shown(sizes)}"
            case p.Copy(block, source, position):
                where = "" if position is ZERO else f", at {position}"
                yield f"copy {_shown(source)} to block {block}{where}"
            case p.Commit(state, source):
                yield f"commit {_shown(source)} to {_shown(state)}"
            case p.Swap(first, second):
                yield f"swap blocks {first} and {second}"
            case p.Branch(condition, then, otherwise):
                yield from _suite(f"if {condition}", then)
                yield from _suite("else", otherwise)
            case p.Loop(condition, inner):
                yield from _suite(f"while {condition}", inner)


def _suite(head: str, body: Sequence[p.Instruction]) -> list[str]:
    return [f"{head}:", *(f"  {line}" for line in _lines(body))]


def _declared(value: p.Value) -> str:
    return f"{value.name}: {value.dtype or 'sizes'}{list(value.shape)}"


def _shown(item: Any) -> str:
    match item:
        case p.Value(home=p.Home.SIZES):
            return _shown(item.shape)
        case p.Value():
            return f"{item.name}@{item.home}{item.place}"
        case list() | tuple():
            return f"({', '.join(map(_shown, item))})"
    return str(item)
