"""`data/public_names.txt` holds what the manual shows. Programs rely on those names, and no others.

The manual shows a name if its API reference has an entry for it, or if a page spells it in code.
To pin a member, add a line with its name. `python tests/test_public_names.py` brings the file up to
date, and removes nothing.
"""

import enum
import inspect
import pkgutil
import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
PINNED = ROOT / "tests" / "data" / "public_names.txt"
SECTIONS = re.findall(r"^## `(.*)`", (ROOT / "docs" / "api.md").read_text(encoding="utf-8"), re.M)
# The namespaces that other pages list, in place of the reference.
UNLISTED = """
    relax.op relax.op.nn relax.op.image script.ir script.relax script.tir
    topi.image topi.numerical topi.quantized topi.tag
"""


def parameters(value):
    """The signature, less annotations, and less the defaults that are not plain values."""
    if isinstance(value, enum.EnumType):
        return f"[{', '.join(value.__members__)}]"
    try:
        listed = inspect.signature(getattr(value, "build", None) or value).parameters.values()
    except (TypeError, ValueError):
        return ""
    shown = []
    for x in listed:
        is_plain = x.default is x.empty or isinstance(x.default, str | int | float | tuple | None)
        shown.append(x.replace(annotation=x.empty, default=x.default if is_plain else ...))
    return str(inspect.Signature(shown))


def pinned_lines():
    return PINNED.read_text(encoding="utf-8").splitlines()


def name_in(line):
    return re.match(r"[\w.]+", line)[0]


def resolved(name):
    owner, _, key = name.rpartition(".")
    return getattr(pkgutil.resolve_name(owner), key)


def in_reference():
    return {f"{x}.{key}" for x in SECTIONS for key in pkgutil.resolve_name(x).__all__}


def current_lines():
    """A line for each name that is or must be pinned. A second name for a thing names its first."""
    lines, homes = [], {}
    names = in_reference() | set(map(name_in, pinned_lines()))
    for name in sorted(names, key=lambda name: (name.count("."), name)):
        owner, _, key = name.rpartition(".")
        value = getattr(owner := pkgutil.resolve_name(owner), key)
        is_shared = callable(value) and inspect.ismodule(owner)
        if is_shared and homes.setdefault(id(value), name) != name:
            lines.append(f"{name} = {homes[id(value)]}")
        else:
            lines.append(name + (parameters(value) if callable(value) else ""))
    return sorted(lines)


def test_the_pinned_names_keep_their_parameters_and_cover_the_reference():
    assert current_lines() == pinned_lines()


def test_only_what_the_manual_shows_is_pinned():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    text = "".join(page.read_text(encoding="utf-8") for page in pages)
    code = re.findall(r"```.*?```|`[^`]+`", text, re.S)
    code += [path.read_text(encoding="utf-8") for path in ROOT.glob("examples/*.py")]
    spelled, entries = set(re.findall(r"\w+", " ".join(code))), in_reference()

    def is_shown(name):
        owner, _, key = name.rpartition(".")
        is_member = owner in entries and inspect.isclass(cls := pkgutil.resolve_name(owner))
        has_entry = is_member and inspect.getdoc(getattr(cls, key))
        return name in entries or key in spelled or has_entry

    assert [name for name in map(name_in, pinned_lines()) if not is_shown(name)] == []


def test_every_public_function_has_a_docstring():
    names = in_reference() | set(map(name_in, pinned_lines()))
    for space in (f"tenloom.{x}" for x in UNLISTED.split()):
        module = pkgutil.resolve_name(space)
        names |= {f"{space}.{key}" for key in getattr(module, "__all__", vars(module))}
    values = {name: resolved(name) for name in sorted(names) if "._" not in name}
    assert [name for name, x in values.items() if callable(x) and not inspect.getdoc(x)] == []


if __name__ == "__main__":
    PINNED.write_text("\n".join([*current_lines(), ""]), encoding="utf-8")
