"""Gantry beside its peers. Run it with ``make bench``."""
