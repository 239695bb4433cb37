from pathlib import Path

import pytest
from sdks.services import java_expansion_service
from sdks.toolchains import java

from harness import programs

# The first test may have to fetch Beam's jars.
pytestmark = pytest.mark.timeout(900)


def test_java_calls_a_rust_transform_on_rows(server):
    flags = [
        "--runner=PortableRunner",
        f"--jobEndpoint={server.endpoint}",
        "--defaultEnvironmentType=LOOPBACK",
    ]
    with programs.expansion_service(programs.CASES) as address:
        finished = programs.run(*java(Path(__file__).with_name("CallsRust.java"), address, *flags))
    assert {"DONE", "PAssertSuccess=1"} <= set(finished.stdout.splitlines())


def test_rust_calls_beam_sql(case):
    with java_expansion_service() as address:
        assert case("crossing::calls_external", address, "beam:external:java:sql:v1").stdout
