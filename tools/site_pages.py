"""MkDocs hooks: the README and examples/ as pages, and the API reference from docstrings.

The pages under docs/ link to files of the repository, and those links are redirected here.
"""

import ast
import html
import inspect
import logging
import re
from importlib import import_module
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parent.parent
LINKS = {
    r"\]\(\.\./README\.md": "](index.md",
    r"\]\(docs/": "](",
    r"\]\((\.\./)?CHANGELOG\.md": "](changelog.md",
    r"\]\((\.\./)?examples/?\)": "](examples/index.md)",
    r"\]\((\.\./)?examples/(\w+)(\.py)?\)": r"](examples/\2.md)",
}
API_SECTION = re.compile(r"^## `(tenloom[\w.]*)`\n\n(?:.+\n)+", re.MULTILINE)
PINNED = (ROOT / "tests/data/public_names.txt").read_text(encoding="utf-8")
PUBLIC_MEMBERS = set(re.findall(r"^[\w.]*\.(\w+\.\w+)", PINNED, re.MULTILINE))


def on_files(files, config):
    sources = {"index.md": "README.md", "changelog.md": "CHANGELOG.md"}
    pages = {name: (ROOT / file).read_text(encoding="utf-8") for name, file in sources.items()}
    rows = ["# Examples", "", "| Program | What it shows |", "|---|---|"]
    for head in sorted([*ROOT.glob("examples/*.py"), *ROOT.glob("examples/*/__init__.py")]):
        path = head.parent if head.stem == "__init__" else head
        docstring = ast.get_docstring(ast.parse(head.read_text(encoding="utf-8")))
        summary = " ".join(docstring.split("\n\n")[0].split())
        rows.append(f"| [{path.name}]({path.stem}.md) | {summary} |")
        pages[f"examples/{path.stem}.md"] = f"# examples/{path.name}\n\n{listing(path)}"
    pages["examples/index.md"] = "\n".join(rows)
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))
    return files


def listing(path):
    """A file's code, or that of each file in a folder."""
    if path.is_dir():
        files = sorted(filter(Path.is_file, path.glob("[a-z_]*.*")))
        return "\n\n".join(f"## `{x.name}`\n\n{listing(x)}" for x in files)
    return f"````{path.suffix[1:]}\n{path.read_text(encoding='utf-8')}````"


def on_page_markdown(markdown, page, **_):
    markdown = markdown.replace(r"`\|`", "`|`")  # Only GitHub needs that escaped in a table.
    for link, on_site in LINKS.items():
        markdown = re.sub(link, on_site, markdown)
    if page.file.src_uri == "api.md":
        homes = {}
        return API_SECTION.sub(lambda x: x[0] + "".join(reference(x[1], homes)), markdown)
    return markdown


def reference(module_name, homes):
    """An entry for each name in `__all__`. `homes` has the full names of what is described so far.

    The module is imported, because many names are lazy or made by factories.
    """
    module, repeats = import_module(module_name), []
    for name in sorted(module.__all__, key=str.lower):
        value, full_name = getattr(module, name), f"{module_name}.{name}"
        if not callable(value):
            continue
        if homes.setdefault(value, full_name) != full_name:
            repeats.append(f"[`{name}`](#{homes[value]})")
            continue
        if not value.__doc__:
            logging.getLogger("mkdocs.hooks").warning("%s has no docstring", full_name)
        yield f"\n### `{name}` {{#{full_name}}}\n\n{entry(name, value)}"
        for key, member in inspect.getmembers(value) if inspect.isclass(value) else ():
            if f"{name}.{key}" in PUBLIC_MEMBERS and inspect.getdoc(member):
                yield f"\n{entry(f'{name}.{key}', member)}"
    if repeats:
        yield f"\n### Also here\n\n{', '.join(repeats)}\n"


def entry(name, value):
    text = html.escape(inspect.getdoc(value) or "", quote=False)
    text = re.sub(r"`[^`]*`|^    .*", lambda x: html.unescape(x[0]), text, flags=re.MULTILINE)
    return f"**`{name}{parameters(value)}`**\n\n{text}\n"


def parameters(value):
    """The signature, without `self` and the annotations, which name private types."""
    try:
        # TVM's node classes pass their arguments on to `build`.
        listed = inspect.signature(getattr(value, "build", None) or value).parameters.values()
    except (TypeError, ValueError):  # Properties and exceptions have none.
        return ""
    return str(
        inspect.Signature([x.replace(annotation=x.empty) for x in listed if x.name != "self"])
    )
