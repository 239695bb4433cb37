"""The servers that cross-language pipelines talk to, each on a free port of this machine."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

from apache_beam.utils.subprocess_server import pick_port

from sdks.toolchains import HERE, java, output_of
from support.server import wait_for


@contextlib.contextmanager
def running(command, port=None, **arguments):
    """Keeps a command running. With a port, it waits until the command listens there."""

    def is_ready():
        assert process.poll() is None, f"{command[0]} exited with {process.returncode}"
        with socket.socket() as probe:
            return port is None or probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command, **arguments) as process:
        try:
            wait_for(is_ready, seconds=120)
            yield f"localhost:{port}"
        finally:
            process.terminate()


def java_expansion_service():
    """It names Beam's Java image, and offers no worker of its own."""
    (port,) = pick_port(None)
    main = "org.apache.beam.sdk.expansion.service.ExpansionService"
    return running(java(main, str(port), "--javaClassLookupAllowlistFile=*"), port)


def python_expansion_service():
    """Beam's own, with the transforms that its cross-language tests call."""
    (port,) = pick_port(None)
    module = "apache_beam.runners.portability.expansion_service_test"
    return running([sys.executable, "-m", module, f"--port={port}"], port)


@contextlib.contextmanager
def postgres():
    """Yields its address and a function that runs a query."""
    (port,) = pick_port(None)
    programs = Path(output_of("pg_config", "--bindir").strip())
    # PostgreSQL refuses to run as root.
    user = {"user": "postgres"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, **user)
        output_of(programs / "initdb", "--username=gantry", "--no-sync", folder, cwd=folder, **user)
        server = [programs / "postgres", "-D", folder, f"--port={port}", "-k", folder]
        client = [programs / "psql", f"postgresql://gantry@localhost:{port}/postgres", "-At"]
        with running(server, port, cwd=folder, **user) as address:
            wait_for(lambda: not subprocess.run([*client, "-c", ""]).returncode)
            yield address, lambda query: output_of(*client, "-c", query).splitlines()


@contextlib.contextmanager
def kafka():
    port, controller = pick_port(None, None)
    with tempfile.TemporaryDirectory() as folder:
        settings = Path(folder, "broker.properties")
        settings.write_text(
            f"""
            process.roles=broker,controller
            node.id=1
            listeners=PLAINTEXT://localhost:{port},CONTROLLER://localhost:{controller}
            controller.listener.names=CONTROLLER
            controller.quorum.voters=1@localhost:{controller}
            log.dirs={folder}/log
            num.partitions=3
            offsets.topic.num.partitions=1
            offsets.topic.replication.factor=1
            """
        )
        formatting = ["format", f"--cluster-id={uuid.uuid4().hex[:22]}", f"--config={settings}"]
        output_of(*java("kafka.tools.StorageTool", *formatting, project=HERE / "kafka"))
        with running(java("kafka.Kafka", settings, project=HERE / "kafka"), port) as address:
            yield address
