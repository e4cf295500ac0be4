"""When `fit` was last asked for each run, whether it then trained the run or found it stored."""

from collections.abc import Iterable
from contextlib import suppress

from aadcache.store.run_record import now
from aadcache.store.runs import Run

_FILE = ".requested"


def note_request(runs: Iterable[Run]) -> None:
    """The runs of one command get one time, so that their order of finishing does not count."""
    time = now()
    for run in runs:
        with suppress(OSError):  # stored runs are answered from a read-only folder too
            (run.path / _FILE).touch(0o600)
            (run.path / _FILE).write_text(time)


def last_requested(run: Run) -> str:
    """A time that sorts as text."""
    try:
        return (run.path / _FILE).read_text(errors="replace")
    except OSError:
        return run.record.created
