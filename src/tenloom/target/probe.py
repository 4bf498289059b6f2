"""Ask LLVM which CPUs and features it knows, and which features a CPU has.

LLVM gives its lists only on stderr and aborts on some CPUs, so this file also runs as a process of
its own. It imports nothing from tenloom, to start quickly.
"""

from __future__ import annotations

import json
import os
import re
import sys
import tempfile
from collections.abc import Sequence
from typing import Any

import llvmlite.binding as llvm

_TRIAL = """
define <4 x float> @trial(<4 x float> %x, double %y, ptr %p) {
  store double %y, ptr %p
  %sum = fadd <4 x float> %x, %x
  ret <4 x float> %sum
}"""


def _machine(triple: str, cpu: str, features: str = "") -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple).create_target_machine(cpu, features)


def enabled_features(triple: str, cpu: str, features: str, names: Sequence[str]) -> list[str]:
    """Those of `names` that the CPU has.

    No call answers that, but LLVM inlines a function only into one that has all its features.
    """
    lines = [f'target triple = "{triple}"']
    for number, name in enumerate(names):
        more = ",".join(filter(None, [features, f"+{name}"]))
        lines.append(f'define i32 @f{number}() "target-features"="{more}" {{ ret i32 0 }}')
        lines.append(f"define i32 @g{number}() {{ %x = call i32 @f{number}() ret i32 %x }}")
    module = llvm.parse_assembly("\n".join(lines), llvm.create_context())
    for function in module.functions:
        if function.name.startswith("f"):
            function.linkage = "linkonce_odr"  # Dropped once inlined, and opaque until then.
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    builder = llvm.create_pass_builder(_machine(triple, cpu, features), options)
    builder.getModulePassManager().run(module, builder)
    left = {function.name for function in module.functions}
    return [name for number, name in enumerate(names) if f"f{number}" not in left]


def _catalogue(triple: str) -> tuple[list[str], list[str]]:
    """The names of an architecture's CPUs, and of its features."""
    with tempfile.TemporaryFile("w+") as log:
        saved = os.dup(2)
        os.dup2(log.fileno(), 2)
        _machine(triple, "help")
        os.dup2(saved, 2)
        log.seek(0)
        cpus, _, features = log.read().partition("Available features")
    entry = re.compile(r"^  (\S+) +- ", re.MULTILINE)
    # The modes select 16-bit and 32-bit code, which a 64-bit triple contradicts.
    return entry.findall(cpus), [x for x in entry.findall(features) if not x.endswith("bit-mode")]


def main() -> None:
    """Print the lists, then print them again with the CPU's features if LLVM survives the CPU."""
    triple, cpu, features = json.load(sys.stdin)
    cpus, names = _catalogue(triple)
    report = {"cpus": cpus, "features": names, "enabled": []}
    print(json.dumps(report), flush=True)
    if cpu in cpus and all(change[1:] in names for change in features.split(",") if change):
        _machine(triple, cpu, features).emit_object(llvm.parse_assembly(_TRIAL))
        report["enabled"] = enabled_features(triple, cpu, features, names)
        print(json.dumps(report), flush=True)


if __name__ == "__main__":
    main()
