"""Restarts, lost workers, updates, stored files and limits."""
