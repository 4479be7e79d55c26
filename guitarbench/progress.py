"""The `guitarbench` logger, and progress reports. Both are shown when its level is INFO."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

LOG_INTERVAL_SECONDS = 10

logger = logging.getLogger("guitarbench")


@contextmanager
def track_progress(label: str | None, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a callback that adds to the completed work. It drives a bar in a terminal, and else periodic log lines."""
    if label is None:
        yield lambda amount: None
        return
    if sys.stderr.isatty() and logger.isEnabledFor(logging.INFO):
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(escape(label), total=total)
            yield lambda amount: bar.advance(task, amount)
        return

    start_time = last_log_time = time.monotonic()
    completed = 0

    def advance_progress(amount: int) -> None:
        nonlocal completed, last_log_time
        completed += amount
        now = time.monotonic()
        if now - last_log_time >= LOG_INTERVAL_SECONDS and 0 < completed < total:
            last_log_time = now
            remaining = timedelta(seconds=round((now - start_time) * (total - completed) / completed))
            logger.info(f"{label}: {completed / total:.0%}, {remaining} left")

    yield advance_progress
