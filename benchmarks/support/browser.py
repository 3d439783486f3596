"""Launches headless Chromium, with its background network traffic disabled."""

from __future__ import annotations

from contextlib import contextmanager
from typing import Iterator

from playwright.sync_api import Browser, sync_playwright

from benchmarks.support.processes import find_executable

_CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def launch_chromium() -> Iterator[Browser]:
    """Launch the system's Chromium through Playwright, and close it on exit."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_executable("chromium"), args=_CHROMIUM_FLAGS)
        try:
            yield browser
        finally:
            browser.close()
