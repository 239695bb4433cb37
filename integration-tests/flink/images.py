"""A stand-in for Flink's image, from the Flink project's own Python packages.

Run this module to download the parts, because the engine's network reaches no registry.
"""

import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

from containers.engine import CACHE, ROOT, build, build_stages, link_jdk
from sdks.toolchains import output_of

VERSION = os.environ.get("FLINK_VERSION", "1.20.3")
MINOR_VERSION = VERSION.rpartition(".")[0]
PARTS = CACHE / f"flink-{VERSION}"
# Beam's runner and all that it needs.
JARS = PARTS / "jars"
# Java 17, as in Flink's image. Its scripts allow a security manager, which Java 25 refuses.
JDK = PARTS / "jdk"


def download_flink(home):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        download = [sys.executable, "-m", "pip", "download", "--no-deps"]
        output_of(*download, f"apache-flink-libraries=={VERSION}", cwd=folder)
        # Only its shell scripts are used, and it has no wheel for a later Python.
        output_of(*download, "--python-version=3.11", f"apache-flink=={VERSION}", cwd=folder)
        with tarfile.open(*folder.glob("*.tar.gz")) as libraries:
            libraries.extractall(folder)
        with zipfile.ZipFile(*folder.glob("*.whl")) as scripts:
            scripts.extractall(folder)
        (libraries,) = folder.glob("*/deps")
        for part in (libraries / "bin", folder / "pyflink" / "bin", folder / "pyflink" / "conf"):
            shutil.copytree(part, home / part.name, dirs_exist_ok=True)
        shutil.copytree(libraries / "lib", home / "lib", ignore=shutil.ignore_patterns("*table*"))
    subprocess.run(["chmod", "-R", "a+rx", home], check=True)


def download_jars():
    goals = ["dependency:copy-dependencies", f"-DoutputDirectory={JARS}"]
    project = ROOT / "job-server" / "src" / "flink" / "java"
    output_of("mvn", "--batch-mode", f"-Dflink={MINOR_VERSION}", *goals, cwd=project)


def download():
    download_jars()
    link_jdk(next(Path("/usr/lib/jvm").glob("java-17-*/bin/jlink")), JDK)
    if not (PARTS / "flink").exists():
        shutil.rmtree(PARTS / "partial", ignore_errors=True)
        download_flink(PARTS / "partial")
        (PARTS / "partial").rename(PARTS / "flink")


def build_all():
    (PARTS / "Dockerfile").write_text(
        "FROM test-base\n"
        "COPY jdk /opt/java/openjdk\n"
        "ENV PATH=/opt/java/openjdk/bin:$PATH\n"
        "COPY flink /opt/flink\n"
        "COPY jars /jars\n"
        "RUN install -d -o 9999 /opt/flink/log\n"
        "RUN echo flink:x:9999:9999::/opt/flink:/bin/sh >> /etc/passwd\n"
    )
    build("test-flink", PARTS)
    build_stages("flink", "flink-pool", "flink-job-server")


if __name__ == "__main__":
    download()
