from pathlib import Path

import pytest
from sdks.toolchains import java

from harness import programs


@pytest.mark.timeout(900)
def test_java_calls_a_rust_transform_on_rows(server):
    flags = [
        "--runner=PortableRunner",
        f"--jobEndpoint={server.endpoint}",
        "--defaultEnvironmentType=LOOPBACK",
    ]
    with programs.expansion_service(programs.CASES) as address:
        finished = programs.run(*java(Path(__file__).with_name("CallsRust.java"), address, *flags))
    assert {"DONE", "PAssertSuccess=1"} <= set(finished.stdout.splitlines())
