"""Shell scripts in place of a board's own programs."""

import os

from tests.helpers import fake_platforms


def install_fake_program(monkeypatch, directory, name, script):
    fake_platforms.write_files(directory, {f"bin/{name}": f"#!/bin/sh\n{script}\n"})
    (directory / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{directory / 'bin'}{os.pathsep}{os.environ['PATH']}")
