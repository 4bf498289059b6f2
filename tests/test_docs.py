"""Every Python example in the README and the docs runs, and prints what its page shows."""

import io
import linecache
import re
import subprocess
import textwrap
import zipfile
from pathlib import Path

import pytest

from tenloom.runtime import registry

ROOT = Path(__file__).parent.parent
LAST_RELEASE = "f168293"
README, MANUAL = ROOT / "README.md", sorted(ROOT.glob("docs/*.md"))
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
OUTPUT = re.compile(r"\n\n```text\n(.*?)\n```$", re.MULTILINE | re.DOTALL)
EXTRAS = re.compile(r"^(?:import|from) (torch|transformers|onnx)\b", re.MULTILINE)
REGISTERED = dict(registry._functions)  # Before any test, since a name may be taken only once.


def examples(page):
    """Each block, with the text that follows it directly, if any.

    A block is padded so that a traceback or an error gives the page's own line.
    """
    text = page.read_text(encoding="utf-8")
    for block in BLOCK.finditer(text):
        shown = OUTPUT.match(text, block.end())
        padding = "\n" * text.count("\n", 0, block.start(2))
        yield padding + textwrap.dedent(block[2]), shown and shown[1]


PAGES = [page for page in [README, *MANUAL] if any(examples(page))]


def run_in_order(page, monkeypatch, capsys):
    """What each example prints, and what its page shows."""
    blocks = list(examples(page))
    assert len(blocks) == page.read_text(encoding="utf-8").count("```python"), "a block is unclosed"
    namespace = {"__name__": "__main__"}
    for block, shown in blocks:
        for package in EXTRAS.findall(block):
            pytest.importorskip(package)
        # As in a notebook, this is where the script decorators find their functions' text.
        entry = len(block), None, block.splitlines(keepends=True), str(page)
        monkeypatch.setitem(linecache.cache, str(page), entry)
        exec(compile(block, str(page), "exec"), namespace)
        yield capsys.readouterr().out.rstrip(), shown


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_of_a_page_run_in_order(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for printed, shown in run_in_order(page, monkeypatch, capsys):
        assert printed == (shown or printed)


@pytest.mark.slow
def test_the_examples_of_the_last_release_still_run(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(registry, "_functions", dict(REGISTERED))
    command = f"git archive --format=zip {LAST_RELEASE} README.md docs"
    stored = subprocess.run(command, shell=True, cwd=ROOT, capture_output=True)
    if stored.returncode:
        pytest.skip("this checkout lacks the history")
    zipfile.ZipFile(io.BytesIO(stored.stdout)).extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    outputs = {x.name: list(run_in_order(x, monkeypatch, capsys)) for x in tmp_path.rglob("*.md")}
    changed = {name for name, pairs in outputs.items() if any(y and x != y for x, y in pairs)}
    assert changed == {"bounds.md", "saving.md"}, "CHANGELOG.md explains only those"


def test_the_readme_links_to_every_page():
    linked = re.findall(r"\]\(docs/([\w-]+\.md)", README.read_text(encoding="utf-8"))
    assert set(linked) == {page.name for page in MANUAL}


def test_the_files_that_the_architecture_names_exist():
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    named = re.findall(r"`((?:\w+/)+\w+\.(?:py|ll))`", page)
    assert named and [x for x in named if not (ROOT / "src" / "tenloom" / x).exists()] == []
