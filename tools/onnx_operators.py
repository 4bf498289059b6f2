"""Write the table of operators in docs/onnx.md, from the importer's table and ONNX's schemas."""

from collections import defaultdict
from pathlib import Path

import onnx

from tenloom.relax.frontend.onnx.checking import is_supported
from tenloom.relax.frontend.onnx.table import TRANSLATIONS, schema_of

PAGE = Path(__file__).parent.parent / "docs" / "onnx.md"
MARK = "<!-- tools/onnx_operators.py writes the rest of this page. -->\n"
OLDEST = 11


def support(op_type):
    """How an operator of the default domain is imported."""
    opsets = range(OLDEST, onnx.defs.onnx_opset_version() + 1)
    defined = [opset for opset in opsets if schema_of("", op_type, opset)]
    supported = [opset for opset in defined if is_supported("", op_type, opset)]
    if not supported:
        return "Not supported"
    how = "Translated" if ("", op_type) in TRANSLATIONS else "Inlined from ONNX's function body"
    return how if supported == defined else f"{how}, from opset {supported[0]}"


def table():
    groups = defaultdict(list)
    standard = {x.name for x in onnx.defs.get_all_schemas() if not x.domain}
    for op_type in sorted(standard):
        groups[support(op_type)].append(op_type)
    rows = sorted(groups.items(), key=lambda row: (row[0] == "Not supported", -len(row[1])))
    others = sorted(name for domain, name in TRANSLATIONS if domain or name not in standard)
    rows.append(("ONNX Runtime's own, translated", others))
    lines = [f"\nThese are the operators of onnx {onnx.__version__}.\n"]
    lines += ["| Support | Count | Operators |", "|---|---|---|"]
    lines += [f"| {how} | {len(names)} | {', '.join(names)} |" for how, names in rows]
    return "\n".join(lines) + "\n"


def current_page():
    return PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK + table()


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
