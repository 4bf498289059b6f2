"""Run the benchmarks and write their tables into the manual.

python benchmarks/run.py            all of them
python benchmarks/run.py matmul     only those named
"""

from __future__ import annotations

import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
PAGES = [HERE.parent / "docs" / name for name in ("performance.md", "math.md")]
SECTION = re.compile(r"(<!-- (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def measured(name: str) -> str:
    """The report of one benchmark. Each gets a process, so no library's threads outlive it."""
    command = [sys.executable, "-c", f"import {name}; print({name}.report())"]
    report = subprocess.check_output(command, cwd=HERE, encoding="utf-8")
    print(f"{name}\n\n{report}", flush=True)
    return report


def main(wanted: list[str]) -> None:
    known = {x[2]: page for page in PAGES for x in SECTION.finditer(page.read_text("utf-8"))}
    if unknown := set(wanted) - set(known):
        sys.exit(f"no benchmark is named {', '.join(sorted(unknown))}; choose from {list(known)}")
    for name in dict.fromkeys(["machine", *(wanted or known)]):
        report = measured(name)
        page = SECTION.sub(
            lambda old: old[1] + report + old[3] if old[2] == name else old[0],
            known[name].read_text("utf-8"),
        )
        known[name].write_text(page, "utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
