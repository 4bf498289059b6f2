"""`pytest -p tenloom.compat.plugin` runs tests written for TVM, with their `target` and `dev`."""

from __future__ import annotations

import re
from typing import Any

import pytest

from tenloom.compat import install
from tenloom.compat.runtime import device
from tenloom.compat.testing import enabled_targets
from tenloom.runtime import Device

install()


@pytest.fixture
def target(request: pytest.FixtureRequest) -> Any:
    return request.param


@pytest.fixture
def dev(target: str) -> Device:
    return device(target)


@pytest.fixture
def ctx(dev: Device) -> Device:
    return dev


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """A test whose `target` nothing else gives runs for each enabled one."""
    marks = metafunc.definition.iter_markers("parametrize")
    given = (mark.args[0] if mark.args else mark.kwargs["argnames"] for mark in marks)
    is_given = any("target" in re.findall(r"\w+", str(names)) for names in given)
    is_given = is_given or any(hasattr(x, "target") for x in (metafunc.module, metafunc.cls))
    if "target" in metafunc.fixturenames and not is_given:
        excluded = getattr(metafunc.function, "excluded_targets", ())
        names = [name for name, _ in enabled_targets() if name.split()[0] not in excluded]
        metafunc.parametrize("target", names)
