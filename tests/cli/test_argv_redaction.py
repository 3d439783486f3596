"""Removing passwords from the process list."""

import subprocess
import sys

import psutil
import pytest

SCRIPT = """
import sys
from edge_reid.cli.argv_redaction import redact_process_arguments
redact_process_arguments()
print(sys.argv[1], flush=True)
input()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a process change its command line")
def test_redact_process_arguments_hides_password_from_other_processes():
    argument = "--source=rtsp://me:hunter2@h/1?key=hunter2"
    command = [sys.executable, "-c", SCRIPT, argument, "next"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline().strip() == argument
        visible_arguments = [visible.strip() for visible in psutil.Process(process.pid).cmdline()[3:]]
        assert visible_arguments == ["--source=rtsp://h", "next"]
        process.communicate("\n")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a process change its command line")
def test_redact_process_arguments_with_short_mistyped_url_keeps_other_arguments():
    command = [sys.executable, "-c", SCRIPT, "rtsp:/a:b@h", "next"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        process.stdout.readline()
        assert psutil.Process(process.pid).cmdline()[3:] == ["rtsp://[red", "next"]
        process.communicate("\n")
