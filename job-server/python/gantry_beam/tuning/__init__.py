"""What makes Beam's harness faster. None of it changes a result.

It imports nothing else of Gantry, because containers get a copy under another name.
"""

import gc
import os

import apache_beam

# Most of this reaches into the harness's internals, so it is left out on an untested release.
KNOWS_THIS_BEAM = apache_beam.__version__.startswith("2.79.")

# A bundle holds many short-lived objects at once. Python's default rescans them constantly.
_ALLOCATIONS_PER_COLLECTION = 50_000


def is_for_this_runner() -> bool:
    """The tuning makes state requests that other runners, Flink among them, do not know."""
    return "gantry:protocol:state_batches:v1" in os.environ.get("RUNNER_CAPABILITIES", "").split()


def apply() -> None:
    if KNOWS_THIS_BEAM:
        from . import data, introspection, sampler, state, timers, timestamps, windows

        for part in (data, introspection, sampler, state, timers, timestamps, windows):
            part.install()
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    gc.enable()
