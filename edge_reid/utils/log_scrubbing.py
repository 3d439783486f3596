"""Redacts the URLs in log records and in uncaught exceptions, whose text can come from any library."""

from __future__ import annotations

import logging
import sys
import threading
from types import TracebackType

from edge_reid.utils.urls import scrub_text

log = logging.getLogger(__name__)


class ScrubbingFormatter(logging.Formatter):
    """Formats a record as its message and any traceback, and scrubs each line."""

    def format(self, record: logging.LogRecord) -> str:
        return "\n".join(map(scrub_text, super().format(record).split("\n")))


def configure_scrubbed_logging() -> None:
    """Send warnings, and the uncaught exceptions of every thread, to standard error through ScrubbingFormatter."""
    handler = logging.StreamHandler()
    handler.setFormatter(ScrubbingFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    sys.excepthook = _log_uncaught_exception
    threading.excepthook = _log_thread_exception


def _log_uncaught_exception(_: type[BaseException], error: BaseException, __: TracebackType | None) -> None:
    log.critical("unexpected error", exc_info=error)


def _log_thread_exception(arguments: threading.ExceptHookArgs) -> None:
    if not isinstance(arguments.exc_value, SystemExit):
        log.critical("unexpected error in %s", arguments.thread, exc_info=arguments.exc_value)
