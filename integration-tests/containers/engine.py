"""Runs a command beside a throwaway Docker engine that has the test images. It needs root.

The engine lives in a network namespace of its own, so it leaves this machine's firewall, routes
and any other engine alone. No registry is needed: the images are made from Debian's packages,
conda-forge's Python, the running interpreter's packages, and Beam's boot program built from its Go
module.
"""

import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from sdks.toolchains import BEAM_GO, EXAMPLES, JAVA_BEAM_VERSION, go_program, maven_jars, output_of

from support.server import BINARY, wait_for

ROOT = Path(__file__).parents[2]
CACHE = ROOT / "target" / "container-parts"
BEAM_VERSION = importlib.metadata.version("apache-beam")
PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}"
# The name that Python's SDK asks for by default.
BEAM_IMAGE = f"apache/beam_{PYTHON}_sdk:{BEAM_VERSION}"
JAVA_VERSION = re.search(r"\d+", output_of("java", "--version"))[0]
JAVA_IMAGE = f"apache/beam_java{JAVA_VERSION}_sdk:{JAVA_BEAM_VERSION}"
JDK = CACHE / f"jdk{JAVA_VERSION}"
GO_IMAGE = f"apache/beam_go_sdk:{BEAM_VERSION}"
TOOLS = [
    "docker",
    "docker-compose",
    "docker-registry",
    "dockerd",
    "go",
    "htpasswd",
    "ip",
    "micromamba",
    "mmdebstrap",
    "jlink",
    "mvn",
]


def run(*command, **arguments):
    return subprocess.run(
        command, check=True, stdout=subprocess.PIPE, text=True, **arguments
    ).stdout.strip()


def docker(*arguments, **keywords):
    return run("docker", *arguments, **keywords)


def boot_program(sdk):
    return go_program(f"{BEAM_GO}/{sdk}/container")


def link_jdk(jlink, home):
    if not home.exists():
        modules = "java.se,jdk.compiler,jdk.management,jdk.unsupported,jdk.zipfs"
        run(jlink, f"--add-modules={modules}", f"--output={home}")


def download_parts():
    """The namespace reaches no package registry, so this comes first."""
    CACHE.mkdir(parents=True, exist_ok=True)
    for sdk in ("python", "java", "go"):
        boot_program(sdk)
    go_program(".", module=EXAMPLES / "go")
    maven_jars(EXAMPLES / "java")
    for jar in re.search(r"EXPANSION_JARS:-(.*)}", (ROOT / "docker" / "compose.yaml").read_text())[
        1
    ].split():
        output_of(
            "mvn",
            "dependency:copy",
            f"-Dartifact={jar}",
            f"-DoutputDirectory={CACHE}/jars",
            cwd=CACHE,
        )
    link_jdk("jlink", JDK)
    if not (CACHE / "base.tar").exists():
        contents = ["--variant=essential", "--include=libstdc++6", "bookworm"]
        run("mmdebstrap", "--quiet", *contents, CACHE / "partial.tar")
        (CACHE / "partial.tar").rename(CACHE / "base.tar")
    if not (CACHE / PYTHON).exists():
        # Debian's is older than the submitter's, and Beam needs the two to match.
        place = [f"--prefix={CACHE}/partial", "--relocate-prefix=/usr/local", "--always-copy"]
        wanted = ["--channel=conda-forge", PYTHON.replace("python", "python="), "pip"]
        run("micromamba", "create", "--yes", "--quiet", *place, *wanted)
        (CACHE / "partial").rename(CACHE / PYTHON)
    # pip fetches it anew to build a job's source package.
    run(sys.executable, "-m", "pip", "download", "--quiet", f"--dest={CACHE}/wheels", "setuptools")


def build(tag, context, *flags):
    docker(
        "build",
        "--quiet",
        f"--tag={tag}",
        *flags,
        context,
        env={**os.environ, "DOCKER_BUILDKIT": "0"},
    )


def build_java_image(folder):
    shutil.copytree(JDK, folder / "jvm")
    (folder / "beam" / "jars").mkdir(parents=True)
    (folder / "beam" / "options").mkdir()
    shutil.copy(boot_program("java"), folder / "beam" / "boot")
    for jar in map(Path, maven_jars(EXAMPLES / "java")):
        name = jar.name.rpartition("-")[0]
        if name in ("beam-sdks-java-harness", "jamm", "slf4j-api", "slf4j-jdk14"):
            shutil.copy(jar, folder / "beam" / "jars" / f"{name}.jar")
    (folder / "Dockerfile").write_text(
        "FROM test-base\n"
        "COPY jvm /opt/java/openjdk\n"
        "COPY beam /opt/apache/beam\n"
        "ENV PATH=/opt/java/openjdk/bin:$PATH\n"
        'ENTRYPOINT ["/opt/apache/beam/boot"]\n'
    )
    build(JAVA_IMAGE, folder)


def build_images(folder):
    docker(
        "import",
        "--change=ENV PATH=/usr/local/bin:/usr/bin:/usr/sbin:/bin",
        CACHE / "base.tar",
        "test-base",
    )
    beam = folder / "beam"
    unwanted = shutil.ignore_patterns(
        "gantry*",
        "mypy*",
        "pandas",
        "pandas-*",
        "pip",
        "pip-*",
        "playwright*",
        "pyarrow",
        "pyarrow-*",
        "ruff*",
        "scikit*",
        "scipy*",
        "setuptools*",
        "sklearn",
    )
    shutil.copytree(
        sysconfig.get_path("purelib"),
        beam / "packages",
        ignore=lambda at, names: unwanted(at, names) if at.endswith("-packages") else [],
    )
    shutil.copytree(CACHE / PYTHON, beam / "python", symlinks=True)
    shutil.copytree(CACHE / "wheels", beam / "wheels")
    shutil.copy(boot_program("python"), beam / "boot")
    (beam / "Dockerfile").write_text(
        "FROM test-base\n"
        "COPY python /usr/local\n"
        f"COPY packages /usr/local/lib/{PYTHON}/site-packages\n"
        "COPY boot /opt/apache/beam/boot\n"
        "COPY wheels /opt/wheels\n"
        "ENV PIP_NO_INDEX=1 PIP_FIND_LINKS=/opt/wheels\n"
        'ENTRYPOINT ["/opt/apache/beam/boot"]\n'
    )
    build(BEAM_IMAGE, beam)

    build_java_image(folder / "java")

    dist = folder / "dist"
    shutil.copytree(ROOT / "job-server" / "python" / "gantry_beam", dist / "dist" / "gantry_beam")
    shutil.copy(BINARY, dist / "dist" / "gantry")
    shutil.copytree(CACHE / "jars", dist / "jars")
    (dist / "Dockerfile").write_text("FROM scratch\nCOPY dist /dist\nCOPY jars /jars\n")
    build("test-dist", dist)
    build_stages("server", "python-worker", "java-worker", "expansion-service")


def build_stages(*targets):
    """The project's Dockerfile, less the stages that compile and download in public images."""
    stages = (ROOT / "docker" / "Dockerfile").read_text().split("\n\n")
    bases = ["DIST=test-dist", "SERVER_BASE=test-base", f"BEAM_IMAGE={BEAM_IMAGE}"]
    bases += ["JARS=test-dist", f"JAVA_IMAGE={JAVA_IMAGE}"]
    bases += ["FLINK_IMAGE=test-flink", "FLINK_JARS=test-flink"]
    with tempfile.TemporaryDirectory() as context:
        for part in ("docker/flink", "job-server/src/flink/java"):
            shutil.copytree(ROOT / part, Path(context, part))
        Path(context, "Dockerfile").write_text(
            "\n\n".join(stage for stage in stages if not re.search(" AS (dist|.*jars)\n", stage))
        )
        for target in targets:
            flags = [f"--target={target}", *(f"--build-arg={base}" for base in bases)]
            build(f"gantry-{target}", context, *flags)


def run_beside_engine(command):
    run("ip", "link", "set", "lo", "up")
    with tempfile.TemporaryDirectory(dir="/tmp", prefix="engine-") as name:
        folder = Path(name)
        os.environ.update(
            DOCKER_HOST=f"unix://{folder}/docker.sock", DOCKER_CONFIG=f"{folder}/config"
        )
        places = [f"--{flag}={folder}/{flag}" for flag in ("data-root", "exec-root", "pidfile")]
        with (folder / "log").open("w") as log:
            engine = subprocess.Popen(
                ["dockerd", f"--host={os.environ['DOCKER_HOST']}", *places], stderr=log, stdout=log
            )
        try:
            wait_for(
                lambda: (
                    engine.poll() is not None
                    or not subprocess.run(["docker", "info"], capture_output=True).returncode
                )
            )
            assert engine.poll() is None, (folder / "log").read_text()
            build_images(folder)
            return subprocess.run(command).returncode
        finally:
            engine.terminate()
            engine.wait()


if __name__ == "__main__":
    if sys.argv[1] == "--inside":
        sys.exit(run_beside_engine(sys.argv[2:]))
    if missing := [tool for tool in TOOLS if not shutil.which(tool)]:
        sys.exit(f"These are missing: {', '.join(missing)}. `.ci/run` installs them.")
    if os.geteuid() != 0:
        sys.exit("Starting a Docker engine needs root.")
    download_parts()
    os.execvp(
        "unshare",
        ["unshare", "--net", sys.executable, "-m", "containers.engine", "--inside", *sys.argv[1:]],
    )
