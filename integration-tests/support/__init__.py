"""What the test suites and benchmarks share."""
