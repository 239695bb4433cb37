"""The same jobs on both engines of the Compose cluster, with two Python workers each."""

import math
import subprocess
import sys

from containers.compose import compose_cluster
from flink import images, pipelines, rest

from bench import batch, catalog, contenders


def compare():
    images.build_all()
    with compose_cluster(COMPOSE_PROFILES="flink") as cluster:
        cluster.scale(2)
        # The first job on Flink also warms its JVMs.
        for shape, scale in [("join", 0.01), ("join", 0.01), ("join", 2), ("wordcount", 1)]:
            size = catalog.size_of(shape, "python", scale)
            race = batch.Race("python", shape, size, pipelines.Folder(cluster).path)
            for engine in ("native", "flink"):
                rest.wait_for_free_slots()
                flags = pipelines.flags(engine=engine)
                command = contenders.command("python", shape, size, race.folder, flags)
                run, log = batch.timed(command, math.inf, None)
                assert race.take_result() == race.expected, log
                print(f"{shape} of {size:,} on {engine}: {run.seconds:.1f} s", flush=True)


def run():
    images.download()
    command = [sys.executable, "-c", "from bench.engines import compare; compare()"]
    subprocess.run([sys.executable, "-m", "containers.engine", *command], check=True)
