"""Runs programs in environments that uv creates, for libraries that cannot be installed beside edge-reid."""

from __future__ import annotations

import importlib.util
import os
import sys
from pathlib import Path

from edge_reid.errors import EdgeReidError


def make_uv_command(*arguments: str) -> list[str]:
    """Return the command `uv run` with `arguments`. Raise EdgeReidError if uv is not installed."""
    if not importlib.util.find_spec("uv"):
        raise EdgeReidError("uv is not installed: in edge-reid's directory, run `pip install '.[export]'`")
    return [sys.executable, "-m", "uv", "run", "--quiet", *arguments]


def make_uv_environment(python_version: str) -> dict[str, str]:
    """Return environment variables with any pyenv `python_version` on the PATH, since uv otherwise downloads one."""
    pyenv_root = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    python_directories = [str(path) for path in pyenv_root.glob(f"versions/{python_version}*/bin")]
    environment = {**os.environ, "PATH": os.pathsep.join([*python_directories, os.environ.get("PATH", "")])}
    environment.pop("PYTHONPATH", None)
    return environment
