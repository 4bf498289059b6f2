"""The text form in colour."""

from __future__ import annotations

import os
import sys
from typing import Any

from pygments import highlight
from pygments.formatters import HtmlFormatter, Terminal256Formatter, TerminalFormatter
from pygments.lexers.python import PythonLexer
from pygments.styles import get_all_styles

from tenloom.errors import ArgumentError, diagnosis

_STYLES = {None: "default", "light": "default", "ansi": "default", "dark": "github-dark"}


def show(text: str, style: str | None) -> None:
    """Print `text`: as HTML in a notebook, and in colour on a terminal or if a style is named."""
    known = [*filter(None, _STYLES), *sorted(get_all_styles())]
    if style is not None and style not in known:
        advice = f"Use one of: {', '.join(known)}."
        raise ArgumentError(diagnosis(f"unknown style {style!r}", advice))
    theme = _STYLES.get(style, style)
    ipython: Any = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        page = highlight(text, PythonLexer(), HtmlFormatter(style=theme, noclasses=True))
        ipython.display.display({"text/html": page, "text/plain": text}, raw=True)
    elif style is not None or (sys.stdout.isatty() and not os.environ.get("NO_COLOR")):
        is_basic = style in (None, "ansi")
        colours = TerminalFormatter() if is_basic else Terminal256Formatter(style=theme)
        print(highlight(text, PythonLexer(), colours), end="")
    else:
        print(text)
