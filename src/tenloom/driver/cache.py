"""The disk cache of built kernels."""

from __future__ import annotations

import os
from pathlib import Path


def cache_folder() -> Path:
    """Where tenloom keeps what it can make again. It may not exist yet."""
    import platformdirs

    chosen = os.environ.get("TENLOOM_CACHE_DIR")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("tenloom")
