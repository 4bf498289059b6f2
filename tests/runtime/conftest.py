import pytest

from tenloom import runtime


@pytest.fixture
def set_threads():
    before = runtime.num_threads()
    yield runtime.set_num_threads
    runtime.set_num_threads(before)
