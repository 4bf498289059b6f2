"""Install tenloom as a user would, run the README's first example, and compile a model.

The wheel of the working tree, and the last commit through `git+file://`, each go into a fresh
environment outside the checkout, with no compiler on PATH. They get the Python that runs this.
"""

import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PIP = ("-m", "pip", "--quiet", "--disable-pip-version-check")


def run(*command, **options):
    subprocess.run(command, check=True, **options)


def build_wheel(python, folder):
    """Build from a copy, since setuptools would pack whatever an earlier build left in build/."""
    source = folder / "source"
    leftovers = shutil.ignore_patterns("__pycache__", "*.egg-info")
    shutil.copytree(ROOT / "src", source / "src", ignore=leftovers)
    for name in "pyproject.toml", "README.md":
        shutil.copy(ROOT / name, source)
    files = {x.relative_to(source / "src") for x in source.glob("src/**/*") if x.is_file()}
    run(python, *PIP, "wheel", "--no-deps", "--wheel-dir", folder, source)
    [wheel] = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        if missing := files - set(map(Path, archive.namelist())):
            sys.exit(f"The wheel lacks {', '.join(sorted(map(str, missing)))}.")
    return wheel


def try_example(installer, url, folder):
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    programs = folder / "bin"
    (programs / "git").symlink_to(shutil.which("git"))
    variables = {key: value for key, value in os.environ.items() if key not in ("CC", "PYTHONPATH")}
    variables |= {"PATH": str(programs), "TENLOOM_CACHE_DIR": str(folder / "cache")}
    bare = {"cwd": folder, "env": variables}
    python = programs / "python"
    install = installer, *PIP, "--python", python, "install", "--no-compile"
    for extra, page in ("", "README.md"), ("[onnx]", "docs/models.md"):
        run(*install, f"tenloom{extra} @ {url}", **bare)
        example = re.search(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)[1]
        (folder / "example.py").write_text(example, encoding="utf-8")
        run(python, "example.py", **bare)
    run(programs / "tenloom", "compile", *folder.glob("*.onnx"), **bare)
    print(f"A kernel and an ONNX file compile on Python {platform.python_version()}, from {url}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        run(sys.executable, "-m", "venv", work / "installer")
        installer = work / "installer" / "bin" / "python"
        try_example(installer, build_wheel(installer, work).as_uri(), work / "wheel")
        # An older pip takes no URL without a host, after a name.
        try_example(
            installer, ROOT.as_uri().replace("file://", "git+file://localhost"), work / "git"
        )
