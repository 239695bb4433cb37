"""Builds the programs that the tests run, once in each process. The build tools cache the rest."""

import functools
import os
import subprocess
from pathlib import Path
from xml.etree import ElementTree

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
EXAMPLES = ROOT / "examples"
BEAM_GO = "github.com/apache/beam/sdks/v2"
JAVA_BEAM_VERSION = ElementTree.parse(EXAMPLES / "java" / "pom.xml").findtext(
    ".//{*}dependency[{*}groupId='org.apache.beam']/{*}version"
)


def output_of(*command, **arguments):
    """Fails with everything that the command wrote, if it fails."""
    done = subprocess.run(command, capture_output=True, text=True, **arguments)
    assert done.returncode == 0, f"{done.stdout[-10_000:]}\n{done.stderr[-10_000:]}"
    return done.stdout


@functools.cache
def maven_jars(project):
    """A Maven project's own jar, if it has one, and then those that it depends on."""
    listing = project / "target" / "classpath"
    goals = ["package", "dependency:build-classpath", f"-Dmdep.outputFile={listing}"]
    output_of("mvn", "--batch-mode", "--quiet", *goals, cwd=project)
    return [*map(str, project.glob("target/*.jar")), *listing.read_text().split(os.pathsep)]


def java(*arguments, project=HERE / "java"):
    """The command that runs a class."""
    return ["java", "--class-path", os.pathsep.join(maven_jars(project)), *arguments]


@functools.cache
def go_program(package, *, module=HERE / "go", tests=False):
    """Static, so that it runs in any container."""
    name = Path(module, package).resolve().relative_to(ROOT).as_posix().replace("/", "-")
    binary = ROOT / "target" / "go" / name
    build = ["test", "-c"] if tests else ["build"]
    static = os.environ | {"CGO_ENABLED": "0"}
    output_of("go", *build, "-o", binary, package, cwd=module, env=static)
    return str(binary)


def prism():
    return go_program(f"{BEAM_GO}/go/cmd/prism")


@functools.cache
def typescript_examples():
    folder = EXAMPLES / "typescript"
    output_of("npm", "ci", "--ignore-scripts", "--no-audit", cwd=folder)
    output_of("npm", "run", "build", cwd=folder)
    return folder / "dist"
