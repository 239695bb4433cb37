"""The project's Compose file, with the variables that `make cluster` writes."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

from containers.engine import ROOT, run

ENDPOINT = "127.0.0.1:8099"
USER = 4321


class Cluster:
    def __init__(self, folder, **variables):
        self.folder, self.files = folder, folder / "my files"
        self.variables = {**os.environ, "GANTRY_USER": f"{USER}:{USER}", **variables}
        (folder / "docker").mkdir()
        shutil.copy(ROOT / "docker" / "compose.yaml", folder / "docker")
        run(
            "make",
            f"--file={ROOT}/Makefile",
            "docker/.env",
            f"FILES={self.files}",
            "SOURCES=",
            cwd=folder,
        )
        os.chown(self.files, USER, USER)

    def compose(self, *arguments):
        command = ["docker-compose", "--file=docker/compose.yaml", *arguments]
        return run(*command, cwd=self.folder, env=self.variables)

    def scale(self, workers):
        self.compose("up", "--no-build", "--detach", "--wait", f"--scale=worker={workers}")


@contextlib.contextmanager
def compose_cluster(**variables):
    with tempfile.TemporaryDirectory() as folder:
        cluster = Cluster(Path(folder), **variables)
        try:
            yield cluster
        finally:
            print(cluster.compose("logs", "--tail=30"))
            cluster.compose("down", "--volumes")
