import os

import pytest

# The verifier then runs after every pass, here and in the processes that tests start.
os.environ["TENLOOM_VERIFY"] = "1"


@pytest.fixture(autouse=True, scope="session")
def _own_cache_folder(tmp_path_factory):
    """No test, and no process that one starts, touches the user's cache."""
    os.environ["TENLOOM_CACHE_DIR"] = str(folder := tmp_path_factory.mktemp("cache"))
    return folder


@pytest.fixture(autouse=True)
def _no_tuning_log(_own_cache_folder):
    """Every build consults the default log, so one test's tuning must not reach the next."""
    (_own_cache_folder / "tuning.jsonl").unlink(missing_ok=True)
