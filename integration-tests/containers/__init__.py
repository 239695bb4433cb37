"""Suites that need a Docker engine."""
