"""Who gets an answer. Every request goes to a server that the test started."""

import os
import subprocess
import sys

import pytest

from observing.tools import fetch
from support.server import BINARY, running_server

AS_NOBODY = """
import encodings.idna, http.client, os, sys
os.seteuid(65534)
for path in "/api/jobs", "/metrics":
    connection = http.client.HTTPConnection(sys.argv[1].removeprefix("http://"))
    connection.request("GET", path)
    print(connection.getresponse().status)
"""


def test_it_answers_only_to_its_own_names():
    with running_server("--web-names=gantry.test") as server:
        for host in ("localhost:1", "127.0.0.1", "[::1]:8074", "Gantry.test:80"):
            assert fetch(server, "/api/jobs", Host=host) == (200, '{"jobs":[]}')
        for host in ("rebound.test", "localhost.rebound.test", "127.0.0.1.rebound.test", ""):
            status, reason = fetch(server, "/api/jobs", Host=host)
            assert status == 403 and "--web-names" in reason


def test_requests_of_other_origins_are_refused(server):
    cancel = "/api/jobs/nobody/cancel"
    assert fetch(server, cancel, "POST", X_Gantry_Action="1") == (404, "there is no job 'nobody'")
    assert fetch(server, cancel, "POST")[0] == 403
    assert fetch(server, cancel)[0] == 405
    for foreign in (
        {"Origin": "http://other.test"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "same-site"},
    ):
        assert fetch(server, cancel, "POST", X_Gantry_Action="1", **foreign)[0] == 403
        assert fetch(server, "/api/jobs", **foreign)[0] == 403
    assert fetch(server, "/", Sec_Fetch_Site="cross-site")[0] == 200


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
@pytest.mark.parametrize(("flags", "metrics"), [([], "403"), (["--public-metrics"], "200")])
def test_another_user_gets_at_most_the_metrics(flags, metrics):
    with running_server(*flags) as server:
        command = [sys.executable, "-c", AS_NOBODY, server.dashboard]
        assert subprocess.check_output(command, text=True).split() == ["403", metrics]


def test_a_web_port_that_is_taken_is_reported(server, tmp_path):
    port = server.dashboard.rpartition(":")[2]
    command = [BINARY, "serve", "--job-port=0", f"--web-port={port}", f"--data-dir={tmp_path}"]
    second = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert second.returncode == 1 and "choose another with --web-port" in second.stderr
