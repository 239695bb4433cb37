"""Java's ValidatesRunner suite. As a program, it runs the suite on Prism and prints the tally."""

import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from apache_beam.utils.subprocess_server import pick_port
from upstream.exclusions import JAVA_EXCLUDED

from sdks.services import running
from sdks.toolchains import HERE, java, prism

# These call Python's expansion service, whose workers are in its default image.
CROSS_LANGUAGE = "ValidateRunnerXlangTest"


def only(names):
    return f"^({'|'.join(map(re.escape, names))})$"


def all_but(names, within=""):
    return f"^(?!{only(names)}){within}"


def run(endpoint, pattern, *flags, properties=(), at_once=3, seconds=120):
    """Maps each test's name to its outcome and its failure."""
    options = [
        "--runner=TestUniversalRunner",
        f"--jobEndpoint={endpoint}",
        "--defaultEnvironmentType=LOOPBACK",
        "--experiments=beam_fn_api",
        # Or the SDK would hash every jar for each test.
        f"--filesToStage={HERE / 'java' / 'pom.xml'}",
        *flags,
    ]
    with tempfile.TemporaryDirectory() as folder:
        report, log = Path(folder, "report"), Path(folder, "log")
        settings = [f"-DbeamTestPipelineOptions={json.dumps(options)}", *properties]
        suite = ["gantry.ValidatesRunnerSuite", report, pattern, str(at_once), str(seconds)]
        with log.open("w") as output:
            status = subprocess.call(java(*settings, *suite), stdout=output, stderr=output)
        assert status == 0, log.read_text()[-10_000:]
        rows = (line.split("\t") for line in report.read_text().splitlines())
        return {name: (outcome, failure) for name, outcome, failure in rows}


def tally(outcomes):
    return Counter(outcome for outcome, _ in outcomes.values())


if __name__ == "__main__":
    (port,) = pick_port(None)
    # Some tests crash Prism and take their neighbours along, so it restarts and failures run again.
    restarting = ["sh", "-c", """trap 'kill $!; exit' TERM; while :; do "$@" & wait; done""", "sh"]
    command = [*restarting, prism(), f"--job_port={port}", "--serve_http=false"]
    with running(command, port) as endpoint:
        wanted = all_but(JAVA_EXCLUDED, within=f"(?!{CROSS_LANGUAGE})")
        outcomes = run(endpoint, wanted, at_once=6, seconds=25)
        failed = [name for name, (outcome, _) in outcomes.items() if outcome == "failed"]
        outcomes |= run(endpoint, only(failed), at_once=2, seconds=15)
    for name, (outcome, failure) in sorted(outcomes.items()):
        if outcome == "failed":
            print(name, failure[:200], file=sys.stderr)
    print(dict(tally(outcomes)))
