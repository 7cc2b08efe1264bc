"""Starts one of our modules as a process of its own."""

import os
import subprocess
import sys
from collections.abc import Mapping
from typing import Any


def start_module(
    module: str, *arguments: str | bytes, variables: Mapping[str, str] | None = None, **options: Any
) -> "subprocess.Popen[bytes]":
    """Runs `python -m module` with our import path, in `/`, and detached from the terminal's signals."""
    search_path = os.pathsep.join(map(os.path.abspath, sys.path))
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        cwd="/",
        env={**os.environ, **(variables or {}), "PYTHONPATH": search_path},
        start_new_session=True,
        **options,
    )
