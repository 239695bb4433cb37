"""What makes Beam's harness faster in a worker of ours. None of it changes a result."""

from __future__ import annotations

import gc

import apache_beam

# Most of this reaches into the harness's internals, so it is left out on an untested release.
KNOWS_THIS_BEAM = apache_beam.__version__.startswith("2.77.")

# A bundle holds many short-lived objects at once. Python's default of 700 rescans them constantly.
_ALLOCATIONS_PER_COLLECTION = 50_000


def apply() -> None:
    if KNOWS_THIS_BEAM:
        from gantry_beam.tuning import data, sampler, state, timers, timestamps, windows

        for part in (data, sampler, state, timers, timestamps, windows):
            part.install()
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    gc.enable()
