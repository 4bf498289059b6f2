"""The suite after a minute of `tl.tune` for each case: half on one thread, and half on two."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from suite import results, summary
from suite_cases import SUITE, Case

import tenloom as tl

SECONDS = 30


def tuned(case: Case) -> tl.te.Schedule:
    with tempfile.TemporaryDirectory() as folder:
        options = {"inputs": case.arrays, "log": Path(folder, "log.jsonl"), "progress": False}
        return tl.tune(case.args, "llvm", seconds=SECONDS, **options)


def report(words: Sequence[str] = ()) -> str:
    return summary(results(SUITE, tuned, words))


if __name__ == "__main__":
    print(report(sys.argv[1:]))
