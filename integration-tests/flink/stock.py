"""Beam's own job server for Flink, without Gantry's changes."""

from pathlib import Path

from flink import images


def command(port, folder):
    return [
        "java",
        *(f"--add-opens=java.base/java.{package}=ALL-UNNAMED" for package in ("lang", "util")),
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
        f"-Djava.io.tmpdir={folder}",
        f"--class-path={images.JARS}/*",
        str(Path(__file__).with_name("Serve.java")),
        f"--job-port={port}",
        "--artifact-port=0",
        "--expansion-port=-1",
    ]
