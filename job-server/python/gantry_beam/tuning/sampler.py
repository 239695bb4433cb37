"""Ends a bundle without waiting for the thread that samples its time to wake."""

import threading
import types
from typing import Any

from apache_beam.runners.worker import statesampler

# By default it grows to 200 ms, which a stage's next bundle may have to wait out.
_SAMPLING_PERIOD_MS = 4


def install() -> None:
    if statesampler.FAST_SAMPLER:
        statesampler.statesampler_impl.threading = types.SimpleNamespace(Thread=_UnawaitedThread)
        statesampler.StateSampler = _Sampler


class _UnawaitedThread(threading.Thread):
    def join(self, timeout: float | None = None) -> None:
        pass


class _Sampler(statesampler.StateSampler):
    def __init__(self, prefix: str, counter_factory: Any) -> None:
        super().__init__(prefix, counter_factory, _SAMPLING_PERIOD_MS)
        self._held_by_thread = threading.Lock()

    def start(self) -> None:
        self._held_by_thread.acquire()
        super().reset()
        super().start()

    def run(self) -> None:
        try:
            super().run()
        finally:
            self._held_by_thread.release()

    def reset(self) -> None:
        """Left to ``start``, because a thread that is still asleep would miss its stop."""
