"""Notes and progress bars. Both go through the `aadcache` logger's level, to stderr."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger("aadcache")

_SECONDS_BETWEEN_LINES = 20


@contextmanager
def progress(total: int, unit: str) -> Iterator[Callable[[int], None]]:
    """Yield a function that counts finished work: a bar on a terminal, plain lines in a log."""
    start = last_line = time.monotonic()
    done = 0

    def status() -> str:
        rate = done / max(time.monotonic() - start, 1e-9)
        left = round((total - done) / rate) if rate else 0
        return f"{done:,}/{total:,} {unit}, {rate:,.1f}/s, {left // 60}:{left % 60:02} left"

    def advance_line(count: int) -> None:
        nonlocal done, last_line
        done += count
        if time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            log.info(status())

    if not (sys.stderr.isatty() and log.isEnabledFor(logging.INFO)):
        yield advance_line
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress

    console = Console(stderr=True)
    with Progress(BarColumn(), "{task.description}", console=console, transient=True) as bar:
        task = bar.add_task(f"0/{total:,} {unit}", total=total)

        def advance_bar(count: int) -> None:
            nonlocal done
            done += count
            bar.update(task, completed=done, description=status())

        yield advance_bar
