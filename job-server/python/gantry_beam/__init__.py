"""Runs Apache Beam pipelines on Gantry: pass ``--runner=gantry_beam.GantryRunner``."""

from gantry_beam.result import GantryResult
from gantry_beam.runner import GantryRunner

__all__ = ["GantryResult", "GantryRunner"]
