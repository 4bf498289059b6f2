import runpy
from pathlib import Path

import onnx
import pytest


def test_the_table_of_operators_is_current():
    tool = runpy.run_path(Path(__file__).parents[4] / "tools" / "onnx_operators.py")
    page = tool["PAGE"].read_text(encoding="utf-8")
    assert "These are the operators of onnx " in page
    if f"operators of onnx {onnx.__version__}." not in page:
        pytest.skip("the table is for another version of onnx")
    assert page == tool["current_page"](), "run python tools/onnx_operators.py"
