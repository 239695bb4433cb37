"""Runs the example word counts on a file in ``folder``, which the workers must be able to reach."""

import shutil

from sdks.toolchains import EXAMPLES, go_program, java, output_of
from support.jobs import LICENSE, license_counts, written_counts


def _check(command, folder):
    for earlier in folder.glob("counts*"):
        earlier.unlink()
    output_of(*command, f"--input={shutil.copy(LICENSE, folder)}", f"--output={folder}/counts")
    assert written_counts(folder) == license_counts()


def check_java(endpoint, folder, *flags):
    portable = ["--runner=PortableRunner", f"--jobEndpoint={endpoint}"]
    _check(java("WordCount", *portable, *flags, project=EXAMPLES / "java"), folder)


def check_go(endpoint, folder, *flags):
    program = go_program(".", module=EXAMPLES / "go")
    _check([program, f"--worker_binary={program}", f"--endpoint={endpoint}", *flags], folder)
