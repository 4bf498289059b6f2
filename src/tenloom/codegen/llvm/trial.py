"""A program that compiles a user's LLVM code, so that it is this process that dies if LLVM does.

It reads a machine, modules and the names of the functions that are wanted. It prints what it makes
of the modules, and once more if they compile.
"""

from __future__ import annotations

import json
import re
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

# Imported by path: by name would load all of tenloom, which takes longer than the trial does.
toolchain = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("toolchain.py"))))

# What clang writes for its own CPU or at -O0 would stop inlining, or let through an instruction
# that the target lacks.
_OVERRULED = re.compile(r'\b(noinline|optnone)\b|"(target-cpu|target-features|tune-cpu)"="[^"]*"')


def _describe(machine: Any, module: Any, entries: list[str]) -> dict[str, Any]:
    """Cut the module down to what the entries need, and say what is left."""
    for value in [*module.functions, *module.global_variables]:
        if not (value.is_declaration or value.name.startswith("llvm.")):
            is_entry = value.name in entries and value.linkage.name not in ("internal", "private")
            value.linkage = "external" if is_entry else "internal"
    toolchain.drop_unused(machine, module)
    wanted = [x for x in module.functions if not x.is_declaration and x.linkage.name == "external"]
    for function in wanted:
        if re.search(r"^define [^@]*\b(\w+cc|cc ?[0-9]+) ", str(function), re.MULTILINE):
            raise RuntimeError(f"'{function.name}' must have C's calling convention.")
    missing = [x.name for x in [*module.functions, *module.global_variables] if x.is_declaration]
    # A group of attributes may not be empty, so each leaves one that means nothing.
    text = re.sub(
        r"^attributes #.*",
        lambda group: _OVERRULED.sub('"imported"', group[0]),
        str(module),
        flags=re.MULTILINE,
    )
    return {
        "text": text,
        "signatures": {
            function.name: [str(kind) for kind in function.global_value_type.elements]
            for function in wanted
        },
        "undefined": [name for name in missing if not name.startswith("llvm.")],
        "instructions": [name for name in missing if re.match(r"llvm\.(x86|aarch64)\.", name)],
    }


def main() -> None:
    options, texts, entries = json.load(sys.stdin)
    machine = toolchain.machine(*options)
    try:
        with toolchain.parsed(machine, *reversed(texts), first_wins=True) as module:
            report = _describe(machine, module, entries)
    except (RuntimeError, UnicodeError) as error:
        sys.exit(str(error))
    print(json.dumps(report), flush=True)
    with toolchain.parsed(machine, report["text"]) as module:
        toolchain.optimize(machine, module)
        code = toolchain.object_code(machine, module)
    # Where an operation has no instruction, LLVM calls a helper from a C compiler's library.
    helpers = re.findall(rb"__(?:trunc|extend|fix|float)[a-z]+[0-9]?(?=\0)", code)
    report["undefined"] += [name.decode() for name in helpers]
    print(json.dumps(report))


if __name__ == "__main__":
    main()
