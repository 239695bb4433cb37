"""Installs a job's packages beside the interpreter's own, once for all workers and later jobs."""

import fcntl
import hashlib
import importlib.util
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

# What an expansion service requires has a role but no name, so it gets this one.
TRANSFORM_REQUIREMENTS = "transform-requirements.txt"


def install(key: str, staged: Path) -> Path:
    """Returns the folder to put first on the path. ``key`` names the staged packages' content."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "gantry", "packages")
    cache.mkdir(parents=True, exist_ok=True, mode=0o700)
    own_folders = [folder for folder in sys.path if not Path(folder).is_relative_to(cache)]
    # What has to be installed depends on what is there already.
    present = sorted(
        str(found) for folder in own_folders for found in Path(folder).glob("*.dist-info")
    )
    home = cache / hashlib.sha256(repr((key, sys.version, present)).encode()).hexdigest()[:32]
    site = Path(sysconfig.get_path("purelib", "posix_prefix", {"base": str(home)}))
    with home.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (home / "complete").exists():
            print("Installing the job's packages.", file=sys.stderr, flush=True)
            # In a virtualenv, pip uses what the interpreter has but never uninstalls it.
            venv.create(
                home, clear=True, symlinks=True, with_pip=not importlib.util.find_spec("pip")
            )
            (site / "interpreter.pth").write_text(
                "\n".join({str(Path(found).parent): 0 for found in present})
            )
            _pip_install_staged(home / "bin" / "python", staged)
            (home / "complete").touch()
    return site


def _pip_install_staged(python: Path, staged: Path) -> None:
    def pip_install(*arguments: str | Path) -> None:
        command = [
            str(python),
            "-I",
            "-m",
            "pip",
            "install",
            "--quiet",
            "--disable-pip-version-check",
        ]
        if subprocess.run([*command, "--find-links", staged, *arguments]).returncode:
            sys.exit("The job's packages cannot be installed.")

    for requirements in (staged / "requirements.txt", staged / TRANSFORM_REQUIREMENTS):
        if requirements.exists():
            pip_install("--requirement", requirements)
    listed = staged / "extra_packages.txt"
    names = listed.read_text().splitlines() if listed.exists() else []
    for package in (staged / name for name in [*names, "workflow.tar.gz"]):
        if package.exists():
            # The staged build wins, even over an installed one with the same version.
            pip_install("--ignore-installed", "--no-deps", package)
            pip_install(package)
