"""The dashboard, the command line and Prometheus, on real jobs."""
