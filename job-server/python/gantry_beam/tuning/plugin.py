"""What a worker imports in an image that lacks Gantry. See ``gantry_beam.containers``."""

import sys

from . import apply, is_for_this_runner

# A worker of ours has its own copy.
if is_for_this_runner() and "gantry_beam.tuning" not in sys.modules:
    apply()
