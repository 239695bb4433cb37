"""Installs the package as users do, away from the checkout, and runs Beam's word count with it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.jobs import license_counts, written_counts

ROOT = Path(__file__).parents[2]


def run(*command, cwd):
    variables = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "GANTRY_BINARY")}
    # Saves compiling the dependencies again.
    variables.setdefault("CARGO_TARGET_DIR", str(ROOT / "target"))
    return subprocess.run(
        command, cwd=cwd, env=variables, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def wheel(folder):
    run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", ROOT, cwd=folder)
    (built,) = folder.glob("gantry_beam-*.whl")
    return built


def git_url(_folder):
    """The last commit, without uncommitted changes."""
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_package_counts_words(tmp_path, source):
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    run("env/bin/pip", "install", "--quiet", source(tmp_path), "apache-beam==2.79.0", cwd=tmp_path)
    assert run("env/bin/gantry", "--version", cwd=tmp_path).startswith("gantry ")

    shutil.copy(ROOT / "LICENSE", tmp_path)
    flags = ["--runner=gantry_beam.GantryRunner", "--input=LICENSE", "--output=counts"]
    run("env/bin/python", "-m", "apache_beam.examples.wordcount", *flags, cwd=tmp_path)
    assert written_counts(tmp_path) == license_counts()
