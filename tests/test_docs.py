"""Every Python example in the README and the docs runs."""

import linecache
import re
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


def examples(page):
    """The page's blocks, each padded so that a traceback or an error gives the page's own line."""
    text = page.read_text(encoding="utf-8")
    return [
        "\n" * text.count("\n", 0, block.start(2)) + textwrap.dedent(block[2])
        for block in BLOCK.finditer(text)
    ]


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if examples(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = examples(page)
    assert len(blocks) == page.read_text(encoding="utf-8").count("```python"), "a block is unclosed"
    namespace = {"__name__": "__main__"}
    for block in blocks:
        # As in a notebook, this is where the script decorators find their functions' text.
        entry = len(block), None, block.splitlines(keepends=True), str(page)
        monkeypatch.setitem(linecache.cache, str(page), entry)
        exec(compile(block, str(page), "exec"), namespace)
