"""A server that takes pools, and `gantry pool` agents as local processes."""

import contextlib
import os
import re
import subprocess
import sys

from support.server import BINARY, running_server

SECRET = "0123456789abcdef0123456789abcdef"
WORKER = [sys.executable, "-m", "gantry_beam.worker"]
# Off loopback and with no image allowed, only pools can run a container's jobs.
FLAGS = ["--job-host=0.0.0.0", f"--pool-secret={SECRET}", "--pool-host=127.0.0.1", "--pool-port=0"]


@contextlib.contextmanager
def server_with_pools(*flags):
    with running_server(*FLAGS, *flags) as server:
        server.pool_address = re.search(r"Pools can join at (\S+)\.", server.log.read_text())[1]
        yield server


@contextlib.contextmanager
def pool(server, *flags, secret=SECRET, command=WORKER, image="team/*"):
    flags = [
        f"--server={server.pool_address}",
        f"--image={image}",
        "--slots=1",
        *flags,
        "--",
        *command,
    ]
    with subprocess.Popen(
        [BINARY, "pool", *flags],
        env={**os.environ, "GANTRY_POOL_SECRET": secret},
        stderr=subprocess.PIPE,
        text=True,
    ) as agent:
        try:
            yield agent
        finally:
            agent.kill()
