"""Installing the TVM names changes nothing that `import tenloom` does."""

import subprocess
import sys

import pytest

SNAPSHOT = """
import importlib, os, pkgutil, sys
import tenloom as tl

def import_below(package):
    for found in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        if found.name not in ("tenloom.compat", "tenloom.cli", "tenloom.__main__"):
            try:
                module = importlib.import_module(found.name)
            except ModuleNotFoundError as error:
                if error.name != "torch":  # The PyTorch front end is an extra.
                    raise
                continue
            if found.ispkg:
                import_below(module)

import_below(tl)
core = {name: module for name, module in sys.modules.items() if name.startswith("tenloom")}
held = []  # So that no id is used again.

def members(owner, path):
    for key, value in vars(owner).items():
        held.append(value)
        yield f"{path}.{key}", id(value)
        if isinstance(value, dict | list | set) and key != "__builtins__":
            items = [*value.items()] if isinstance(value, dict) else [(x,) for x in value]
            held.append(items)
            yield f"{path}.{key}[]", [[*map(id, item)] for item in items]
        if isinstance(value, type) and value.__module__ == path:
            yield f"{path}.{key}.__mro__", value.__mro__
            yield from members(value, f"{path}.{key}")

def snapshot():
    seen = {key: x for name, module in core.items() for key, x in members(module, name)}
    seen.pop("tenloom.compat", None)  # Python binds a package in its parent.
    return seen | {"environment": dict(os.environ)}

def require_unchanged():
    now = snapshot()
    changed = [key for key in before | now if before.get(key) != now.get(key)]
    assert not changed, changed

before = snapshot()
assert "tenloom.schedule.stage.Stage.split" in before and "tenloom.target.kinds.KINDS[]" in before
"""


def run(program):
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.slow
def test_no_class_module_or_table_of_the_core_changes(monkeypatch):
    monkeypatch.setenv("TVM_NUM_THREADS", "3")
    run(f"""{SNAPSHOT}
from tenloom.runtime.registry import list_global_func_names
functions = list_global_func_names()
tl.compat.install()
require_unchanged()
assert list_global_func_names() == functions

from tenloom.compat.names import GATHERED, LEFT_OUT
for name in [*GATHERED, *LEFT_OUT, "topi", "topi.nn", "tvm.error", "tvm.relax.transform"]:
    module = importlib.import_module(name)
    [getattr(module, key) for key in dir(module) if name in GATHERED]
require_unchanged()
assert tl.runtime.num_threads() == 3
""")


def test_an_error_of_a_graph_keeps_its_message():
    run("""
import tenloom as tl
from tenloom import relax
from tenloom.script import relax as R

def message():
    try:
        R.add(*(relax.Var("x", R.Tensor((n,), "float32")) for n in (4, 5)))
    except tl.TenloomError as error:
        return str(error)

before = message()
tl.compat.install()
assert before and message() == before, message()
""")


def test_a_function_that_the_user_registered_is_kept():
    run("""
import tenloom as tl

tl.register_func("tvm.contrib.random.uniform", print)
tl.compat.install()
assert tl.get_global_func("tvm.contrib.random.uniform") is print
""")
