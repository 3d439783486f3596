"""Keeps cameras' passwords out of the process list."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path

from edge_reid.utils.urls import redact_url

_ARG_START_INDEX = 45  # of `arg_start` among the fields of /proc/self/stat that follow the command's name


def redact_process_arguments() -> None:
    """Overwrite URL credentials in the memory that Linux shows as the command line. `sys.argv` is a separate copy.

    setproctitle is unsuitable: it locates that memory through the environment, and silently does nothing if it cannot,
    as under `env -i`.
    """
    replacements = {
        os.fsencode(argument): os.fsencode(redacted)[: len(os.fsencode(argument))]  # the memory cannot grow
        for argument in sys.argv
        if (redacted := _redact_argument(argument)) != argument
    }
    if replacements and sys.platform == "linux":
        import ctypes

        stat_fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
        start_address = int(stat_fields[_ARG_START_INDEX])
        end_address = int(stat_fields[_ARG_START_INDEX + 1])
        arguments = ctypes.string_at(start_address, end_address - start_address).split(b"\0")
        command_line = b"\0".join(replacements.get(argument, argument).ljust(len(argument)) for argument in arguments)
        ctypes.memmove(start_address, command_line, len(command_line))


def _redact_argument(argument: str) -> str:
    option_match = re.match(r"--[\w-]+=", argument)
    prefix = option_match[0] if option_match else ""
    return prefix + redact_url(argument[len(prefix) :])
