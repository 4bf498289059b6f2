"""Programs in TVM's spellings pass through `python -m tenloom run`."""

import subprocess
import sys
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parent / "programs"


def python(*args, cwd):
    result = subprocess.run([sys.executable, *args], cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def run(name, *args, cwd):
    return python("-m", "tenloom", "run", PROGRAMS / name, *args, cwd=cwd)


def test_the_seven_steps_of_a_matrix_product(tmp_path):
    assert len(run("gemm.py", "70", "45", "96", cwd=tmp_path).splitlines()) == 7


@pytest.mark.parametrize(
    "name", sorted({path.stem for path in PROGRAMS.glob("*.py")} - {"gemm", "habits"})
)
@pytest.mark.slow
def test_a_tutorial_runs_to_its_end(name, tmp_path):
    assert run(f"{name}.py", cwd=tmp_path) == "done\n"


def test_tests_written_for_tvm_pass(tmp_path):
    assert " passed, 2 skipped" in run("habits.py", "-p", "no:cacheprovider", cwd=tmp_path)


def test_the_example_of_the_manual_runs(tmp_path):
    """It changes the process that it runs in, so the test of the docs leaves it to this one."""
    page = (Path(__file__).parents[2] / "docs" / "from-tvm.md").read_text(encoding="utf-8")
    example = page.split("```py\n")[1].split("```")[0]
    assert python("-c", f"{example}print(row_sums.entry_name)", cwd=tmp_path)


def test_a_real_tvm_is_passed_over_only_on_request(tmp_path):
    (tmp_path / "tvm.py").write_text("compute = 'real'")
    show = "import tvm; print(tvm.compute == 'real')"
    assert python("-c", f"import tenloom.compat; {show}", cwd=tmp_path) == "True\n"
    twice = "import tenloom as tl; tl.compat.install(); tl.compat.install()"
    assert python("-c", f"{twice}; {show}", cwd=tmp_path) == "False\n"
    with pytest.raises(AssertionError, match="cannot stand in for 'tvm', which is already"):
        python("-c", f"import tvm; {twice}", cwd=tmp_path)
