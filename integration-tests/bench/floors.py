"""The least time that any runner could take, if the SDK did the same work and the runner none.

The submitter starts and builds the pipeline on its own. The rest of the SDK's CPU time is then
spread evenly over the cores that its workers can use.
"""

import os
import time

import psutil

# What makes each SDK's program end without running its pipeline. Rust's needs next to no time.
NO_RUNNER = {
    "python": ["--runner=bench.no_runner.NoRunner"],
    "java": ["--runner=NoRunner"],
    "go": ["--help"],
}
# The kernel counts CPU time in these steps, so a shorter run may seem to use none.
TICK = 1 / os.sysconf("SC_CLK_TCK")


def others_cpu():
    """The whole machine's, because forked workers and containers are nobody's children."""
    times = psutil.cpu_times()
    return times.user + times.system + times.softirq - time.process_time()


def floor(run, alone, cores):
    return alone.seconds + max(run.all_cpu - run.server_cpu - alone.all_cpu, TICK) / cores
