"""Shows a long job's progress on standard error. A short job costs one idle thread."""

import contextlib
import importlib.metadata
import os
import subprocess
import threading
from collections.abc import Iterator

from gantry_beam.server import binary

_VARIABLE = "GANTRY_PROGRESS_AFTER"
_SECONDS_IN_TERMINAL = 3.0
_SECONDS_WHEN_PIPED = 30.0


def _delay() -> float | None:
    text = os.environ.get(_VARIABLE)
    if not text:
        return _SECONDS_IN_TERMINAL if os.isatty(2) else _SECONDS_WHEN_PIPED
    if text != "never" and not text.isdecimal():
        raise ValueError(f"{_VARIABLE} is {text!r}, and must be whole seconds or 'never'.")
    return None if text == "never" else float(text)


@contextlib.contextmanager
def shown(endpoint: str, job_id: str) -> Iterator[None]:
    finished = threading.Event()
    thread = threading.Thread(
        target=_show, args=(endpoint, job_id, _delay(), finished), daemon=True
    )
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


def _show(endpoint: str, job_id: str, delay: float | None, finished: threading.Event) -> None:
    if finished.wait(delay):
        return
    # With --job_endpoint, a job needs no binary on this machine.
    with contextlib.suppress(OSError, RuntimeError, importlib.metadata.PackageNotFoundError):
        command = [binary(), "progress", f"--job-endpoint={endpoint}", job_id]
        # It clears its bar and leaves when its input closes, so Ctrl-C need not reach it.
        with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as process:
            finished.wait()
            # Closing is not enough if a forked child has the pipe too.
            process.communicate(b"\n")
