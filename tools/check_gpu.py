"""Test and time tenloom on an NVIDIA GPU. It runs from a checkout, and installs nothing.

Each part ends within eight minutes. Every line goes to the report as soon as it is printed.
"""

from __future__ import annotations

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TextIO

ROOT = Path(__file__).resolve().parents[1]
TESTS = ROOT / "tests" / "runtime" / "gpu"
PARTS = "tests", "timings", "sanitizer"
SECONDS = 450
TIMINGS = "model", "memory", "products", "ragged"
ONLY_FOR_THE_MOCK = "driver", "dlpack", "pool", "setup"
WITH_SHARED_MEMORY = "kernels", "jit", "tensor_cores"
MACHINE = """
import importlib.metadata, platform
print("Python", platform.python_version())
for each in importlib.metadata.distributions():
    if each.name.replace("_", "-").startswith(PACKAGES):
        print(each.name, each.version)
import tenloom as tl
print(tl.runtime.devices.driver_of(tl.cuda()).name())
"""
PACKAGES = (
    "numpy",
    "llvmlite",
    "torch",
    "cuda-bindings",
    "nvidia-cuda-nvrtc",
    "cupy",
    "transformers",
)

Jobs = Mapping[str, Sequence[str]]


class Runner:
    """Each job has a process of its own, since a kernel that faults takes CUDA down with it."""

    def __init__(self, report: TextIO, is_mock: bool, cache: str, only: Sequence[str]) -> None:
        self._report, self._is_mock, self._only = report, is_mock, only
        self._lock = threading.Lock()
        paths = [ROOT / "src", ROOT / "tests", *filter(None, [os.environ.get("PYTHONPATH")])]
        self._environment = {"TENLOOM_CACHE_DIR": cache, **os.environ} | {
            "PYTHONPATH": os.pathsep.join(map(str, paths)),
            "PYTHONUNBUFFERED": "1",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        }

    def write(self, line: str, is_shown: bool = True) -> None:
        with self._lock:
            for file in self._report, *[sys.stdout] * is_shown:
                print(line, file=file, flush=True)

    def machine(self) -> bool:
        jobs = {"machine": self._python(f"PACKAGES = {PACKAGES}\n{MACHINE}")}
        return self._run_all(jobs, at_once=1)

    def tests(self) -> bool:
        return self._run_all(self._pytest(), os.cpu_count() or 1)

    def timings(self) -> bool:
        script = f"import runpy; runpy.run_path({str(ROOT / 'benchmarks' / 'gpu.py')!r})"
        calls = {x: f"{script}['main']([{x!r}], is_small={self._is_mock})" for x in TIMINGS}
        return self._run_all({x: self._python(calls[x]) for x in self._chosen(TIMINGS)}, at_once=1)

    def sanitizer(self) -> bool:
        if not (program := shutil.which("compute-sanitizer")):
            self.write("FAILED: compute-sanitizer is not on the PATH")
            return False
        # Some tests provoke errors from the driver.
        options = "--error-exitcode", "1", "--report-api-errors", "no", "--print-limit", "20"
        jobs = {
            f"{tool} {name}": [program, "--tool", tool, *options, *command]
            for name, command in self._pytest().items()
            for tool in ["memcheck", *["racecheck"] * (name in WITH_SHARED_MEMORY)]
        }
        return self._run_all(jobs, os.cpu_count() or 1)

    def _chosen(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if not self._only or name in self._only]

    def _python(self, code: str) -> list[str]:
        mocks = (
            "from helpers import mock_cuda, mock_torch; mock_cuda.install(); mock_torch.install()"
        )
        return [sys.executable, "-c", f"{mocks}\n{code}" if self._is_mock else code]

    def _pytest(self) -> Jobs:
        options = ["-v", "-rfEs", "--tb=short", "-p", "no:cacheprovider"]
        options += ["-p", "helpers.mock_cuda"] * self._is_mock
        return {
            name: [sys.executable, "-m", "pytest", *options, str(TESTS / f"test_cuda_{name}.py")]
            for name in self._chosen(test_names())
        }

    def _run_all(self, jobs: Jobs, at_once: int) -> bool:
        deadline = time.monotonic() + SECONDS
        with ThreadPoolExecutor(at_once) as pool:
            return all([*pool.map(lambda name: self._run(name, jobs[name], deadline), jobs)])

    def _run(self, name: str, command: Sequence[str], deadline: float) -> bool:
        start, is_quiet, last = time.monotonic(), "pytest" in command, ""
        with subprocess.Popen(
            command,
            cwd=ROOT,
            env=self._environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,
        ) as process:
            timer = threading.Timer(deadline - start, _end, [process])
            timer.start()
            for line in filter(None, map(str.rstrip, process.stdout or ())):
                is_shown = not is_quiet or line.startswith(("FAILED", "ERROR"))
                self.write(f"[{name}] {line}", is_shown)
                last = line.strip("= ") if is_quiet else ""
        timer.cancel()
        verdict = "FAILED" if process.returncode else "passed"
        verdict = "OUT OF TIME" if process.returncode and time.monotonic() >= deadline else verdict
        self.write(f"{verdict}: {name}, in {time.monotonic() - start:.0f} s. {last}".strip())
        return process.returncode == 0


def _end(process: subprocess.Popen[str]) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def test_names() -> list[str]:
    names = (path.stem.removeprefix("test_cuda_") for path in sorted(TESTS.glob("test_cuda_*.py")))
    return [name for name in names if name not in ONLY_FOR_THE_MOCK]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default, all")
    parser.add_argument("--report", default="gpu-report.txt", help="the file to append to")
    parser.add_argument("--only", nargs="+", default=(), choices=[*test_names(), *TIMINGS])
    parser.add_argument("--mock", action="store_true", help="try it on the tests' mock driver")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part is named {', '.join(sorted(unknown))}")
    with (
        open(options.report, "a", encoding="utf-8") as report,
        tempfile.TemporaryDirectory() as cache,
    ):
        runner = Runner(report, options.mock, cache, options.only)
        runner.write(f"# {time.strftime('%F %T')}{', on the mock driver' * options.mock}")
        if not runner.machine():  # Without a device, the tests would pass by being skipped.
            sys.exit(1)
        outcomes = []
        for part in options.parts or PARTS:
            runner.write(f"## {part}")
            outcomes.append(getattr(runner, part)())
    sys.exit(not all(outcomes))


if __name__ == "__main__":
    main()
