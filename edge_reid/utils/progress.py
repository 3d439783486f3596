"""Progress reporting for long loops. Requires Python 3.14."""

import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched

from rich.console import Console
from rich.progress import track

from edge_reid.utils.system import count_cpu_cores

log = logging.getLogger(__name__)

_LOG_INTERVAL_S = 30.0
_CHUNK_SIZE = 32


def track_progress[T](items: Iterable[T], description: str, total: int, completed: int = 0) -> Iterator[T]:
    """Yield `items`, with a progress bar if stderr is a terminal and periodic log lines otherwise.

    `completed` is the part of `total` that was finished before the first of `items`.
    """
    if sys.stderr.isatty():
        yield from track(items, description, total, completed, console=Console(stderr=True), transient=True)
        return
    last_log_s = time.monotonic()
    for count, item in enumerate(items, completed + 1):
        yield item
        if time.monotonic() > last_log_s + _LOG_INTERVAL_S:
            last_log_s = time.monotonic()
            log.info("%s: %d of %d", description, count, total)


def map_in_threads[T, R](function: Callable[[T], R], items: Sequence[T], description: str) -> Iterator[R]:
    """Apply `function` to `items` on one thread per core, report progress, and yield the results in order."""
    with ThreadPoolExecutor(count_cpu_cores()) as pool:
        result_chunks = pool.map(lambda chunk: [function(item) for item in chunk], batched(items, _CHUNK_SIZE))
        results = (result for chunk in result_chunks for result in chunk)
        yield from track_progress(results, description, len(items))
