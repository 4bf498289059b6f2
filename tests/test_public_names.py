"""Programs rely on the names in `data/public_names.txt`. Lines may be added to it, but none lost.

`python tests/test_public_names.py` prints the list as it is now.
"""

import enum
import inspect
from functools import cached_property
from pathlib import Path

import tenloom

PINNED = Path(__file__).parent / "data" / "public_names.txt"
# Members of public classes that only the compiler's own packages use.
PLUMBING = """
apply as_argument as_expr bindings build built_in callees can_mask drafting free_vars infer
leaves map reading rebuilt results root_axes script_lines shaped sizes sources substituted to_record
called_as machine shipping with_formula with_operands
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


def members(name, cls):
    """The methods and properties that tenloom gives a class."""
    for key, member in inspect.getmembers(cls):
        function = member.func if isinstance(member, cached_property) else member
        function = getattr(function, "fget", function)
        is_ours = callable(function) and "tenloom" in str(getattr(function, "__module__", ""))
        if is_ours and key[0] != "_" and key not in PLUMBING.split():
            yield f"{name}.{key}{parameters(member)}"


def public_names():
    """A line for each name that `__all__` leads to. A second name for a thing names its first."""
    lines, homes, modules = [], {}, [("tenloom", tenloom)]
    for prefix, module in modules:
        for key in sorted(getattr(module, "__all__", [x for x in vars(module) if x[0] != "_"])):
            name, value = f"{prefix}.{key}", getattr(module, key)
            if not (callable(value) or inspect.ismodule(value)):
                lines.append(name)
            elif homes.setdefault(id(value), name) != name:
                lines.append(f"{name} = {homes[id(value)]}")
            elif inspect.ismodule(value):
                modules.append((name, value))
            else:
                lines.append(name + parameters(value))
                lines += members(name, value) if inspect.isclass(value) else ()
    return sorted(lines)


def test_the_public_names_and_their_parameters_are_the_pinned_ones():
    assert public_names() == PINNED.read_text(encoding="utf-8").splitlines()


if __name__ == "__main__":
    print(*public_names(), sep="\n")
