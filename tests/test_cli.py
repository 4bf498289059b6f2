import subprocess
import sys

import numpy as np
import pytest

import tenloom as tl
from tenloom.cli import main


def tenloom(*args, cwd):
    command = [sys.executable, "-m", "tenloom", *args]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)


def test_run_gives_a_script_tvm_its_arguments_and_its_exit_code(tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder" / "sibling.py").write_text("CODE = 7")
    script = "import sys, sibling, tvm\nprint(__name__, sys.argv, tvm.te.var('n'))\n"
    (tmp_path / "folder" / "s.py").write_text(script + "sys.exit(sibling.CODE)")
    result = tenloom("run", "folder/s.py", "--help", "--", "x", cwd=tmp_path)
    assert result.stdout == "__main__ ['folder/s.py', '--help', '--', 'x'] n\n"
    assert result.returncode == 7


SPAWNING = """
import multiprocessing, {first}
from concurrent.futures import ProcessPoolExecutor
from tvm import te

def name(text):
    return te.var(text).name

if __name__ == "__main__":
    with ProcessPoolExecutor(1, multiprocessing.get_context("{method}")) as pool:
        print(pool.submit(name, "n").result())
"""


@pytest.mark.parametrize(("method", "first"), [("spawn", "tvm.te"), ("forkserver", "topi")])
def test_run_gives_tvm_to_children_that_start_afresh(method, first, tmp_path):
    (tmp_path / "s.py").write_text(SPAWNING.format(method=method, first=first))
    result = tenloom("run", "s.py", cwd=tmp_path)
    assert result.stdout == "n\n", result.stderr


def test_run_shows_only_the_scripts_own_traceback(tmp_path):
    (tmp_path / "s.py").write_text("1 / 0")
    result = tenloom("run", "s.py", cwd=tmp_path)
    assert result.returncode == 1
    assert "ZeroDivisionError" in result.stderr and "cli.py" not in result.stderr


@pytest.mark.parametrize(
    ("args", "code", "text"),
    [
        (["--version"], 0, f"tenloom {tl.__version__}"),
        (["--help"], 0, "{compile,profile,run,info,cache}"),
        (["cache", "clear", "--help"], 0, "tuning log"),
        ([], 2, "required"),
        (["cache"], 2, "required"),
        (["run"], 2, "name a script"),
        (["run", "missing.py"], 2, "cannot open 'missing.py'"),
    ],
)
def test_usage(args, code, text, capsys):
    with pytest.raises(SystemExit) as stop:
        main(args)
    assert stop.value.code == code
    assert text in "".join(capsys.readouterr())


def test_info_counts_the_kernels_and_clear_removes_only_those(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TENLOOM_CACHE_DIR", str(tmp_path))
    tl.jit(lambda A: -A)(np.ones(2))
    others = [tmp_path / "tuning.jsonl", tmp_path / "kernels" / "notes.kernel"]
    for path in others:
        path.write_text("mine")
    assert main(["info"]) == 0
    text = capsys.readouterr().out
    cpu = tl.target.Target("llvm").cpu
    for fact in tl.__version__, np.__version__, cpu, "CUDA", "OpenCL", str(tmp_path), "1 kernel,":
        assert fact in text
    assert main(["cache", "clear"]) == 0
    assert "Removed 1 kernel " in capsys.readouterr().out
    assert {path for path in tmp_path.rglob("*") if path.is_file()} == set(others)


def test_clearing_a_cache_that_does_not_exist_makes_none(tmp_path, monkeypatch):
    monkeypatch.setenv("TENLOOM_CACHE_DIR", str(tmp_path / "none"))
    assert main(["cache", "clear"]) == 0
    assert not [*tmp_path.iterdir()]


def test_a_bad_setting_is_reported_without_a_traceback(monkeypatch, capsys):
    monkeypatch.setenv("TENLOOM_CACHE_MB", "lots")
    assert main(["info"]) == 1
    assert "TENLOOM_CACHE_MB" in capsys.readouterr().err
