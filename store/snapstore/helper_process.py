"""Starts one of our modules as a process of its own."""

import os
import subprocess
import sys
from collections.abc import Mapping
from typing import Any


def start_module(
    module: str, *arguments: str | bytes, variables: Mapping[str, str] | None = None, **options: Any
) -> "subprocess.Popen[bytes]":
    """It finds the same packages as we did, keeps no folder busy, and gets no signals from the terminal."""
    search_path = os.pathsep.join(map(os.path.abspath, sys.path))
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        cwd="/",
        env={**os.environ, **(variables or {}), "PYTHONPATH": search_path},
        start_new_session=True,
        **options,
    )
