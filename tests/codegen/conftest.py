import os
import shlex
import shutil

import pytest

COMPILER = os.environ.get("CC") or "cc"
STRICT = "-Wall -Wextra -pedantic -Werror"


@pytest.fixture
def strict(monkeypatch):
    """Warnings are errors, and undefined behaviour traps."""
    if not shutil.which(shlex.split(COMPILER)[0]):
        pytest.skip("there is no C compiler")
    checks = "-fsanitize=undefined,float-cast-overflow -fsanitize-undefined-trap-on-error"
    monkeypatch.setenv("CC", f"{COMPILER} {STRICT} {checks}")
