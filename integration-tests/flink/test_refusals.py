"""What cannot work on Flink is refused before a job exists, with the remedy."""

import contextlib
import http.server
import json
import socket
import subprocess
import threading
import time

import apache_beam as beam
import pytest
from apache_beam.testing import test_stream
from apache_beam.transforms import userstate

from flink import images, rest
from flink.pipelines import on_flink
from support.server import BINARY, running_server


def refusal(server, *flags, build=lambda p: p | beam.Impulse() | beam.Map(print)):
    p = on_flink(*flags, endpoint=server.endpoint)
    build(p)
    started = time.monotonic()
    with pytest.raises(ValueError, match="Gantry refused") as raised:
        p.run()
    assert time.monotonic() - started < 15
    return str(raised.value)


@contextlib.contextmanager
def claiming_to_be(version):
    """The REST API of a Flink version that is not at hand."""

    class Answers(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            answer = rest.get(self.path[1:])
            if self.path == "/v1/config":
                answer["flink-version"] = version
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Answers) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        yield f"--flink-master=127.0.0.1:{site.server_port}"
        site.shutdown()


@pytest.mark.parametrize("is_listening", [False, True], ids=["closed", "silent"])
def test_an_unreachable_cluster(is_listening):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if is_listening:
            port.listen()
        master = f"127.0.0.1:{port.getsockname()[1]}"
        with running_server(f"--flink-master={master}") as server:
            assert f"cannot reach Flink at {master}" in refusal(server)


def test_a_server_without_flink():
    with running_server() as server:
        assert "gantry serve --flink-master" in refusal(server)


def test_a_server_off_loopback_starts_no_job_server_unasked(tmp_path):
    flags = ["--job-host=0.0.0.0", "--job-port=0", f"--data-dir={tmp_path}"]
    command = [BINARY, "serve", *flags, f"--flink-master={rest.MASTER}"]
    assert "--allow-processes" in subprocess.run(command, capture_output=True, text=True).stderr


def test_workers_on_flink_cannot_reach_the_job_api_or_the_dashboard(cluster):
    ask = "import socket; print([not socket.socket().connect_ex(('server', port)) for port in {}])"
    # The first is for pools, and needs their secret.
    ports = 8098, 8099, 8074
    reached = cluster.compose("exec", "flink-pool-1", "python", "-c", ask.format(ports))
    assert reached == "[True, False, False]"


def test_a_job_server_that_does_not_run(cluster):
    with running_server(
        f"--flink-master={rest.MASTER}", "--flink-job-endpoint=unix:///absent"
    ) as server:
        assert "cannot reach Beam's job server" in refusal(server)


def test_a_version_that_beam_has_no_runner_for(cluster):
    with claiming_to_be("1.15.4") as master, running_server(master) as server:
        assert "runs Flink 1.15, and Beam's runner needs one of 1.19" in refusal(server)


def test_jars_for_another_version(cluster):
    jars = f"--flink-jars={images.JARS}"
    with claiming_to_be("2.2.0") as master, running_server(master, jars) as server:
        assert f"for Flink {images.MINOR_VERSION}, and the cluster runs 2.2" in refusal(server)


@pytest.mark.parametrize(
    ("flag", "remedy"),
    [
        ("--environment_type=LOOPBACK", "Leave out --environment_type"),
        ("--environment_config=example/own", "list it in --flink-images"),
        ("--update", "--savepoint_path"),
        ("--experiments=engine=spark", "choose 'native' or 'flink'"),
    ],
)
def test_options(server, flag, remedy):
    assert remedy in refusal(server, flag)


class Finalizes(beam.DoFn):
    def process(self, _, finalizer=beam.DoFn.BundleFinalizerParam):
        pass


class Orders(beam.DoFn):
    STATE = userstate.OrderedListStateSpec("ordered", beam.coders.VarIntCoder())

    def process(self, _, state=beam.DoFn.StateParam(STATE)):
        pass


class Merges(beam.window.WindowFn):
    def assign(self, context):
        return [beam.window.IntervalWindow(0, 1)]

    def merge(self, context):
        pass

    def get_window_coder(self):
        return beam.coders.coders.IntervalWindowCoder()


def pairs(p):
    return p | beam.Create([(1, 1)])


FEATURES = {
    "bundle finalization": lambda p: pairs(p) | beam.ParDo(Finalizes()),
    "ordered list state": lambda p: pairs(p) | beam.ParDo(Orders()),
    "windows that merge": lambda p: pairs(p) | beam.WindowInto(Merges()) | beam.GroupByKey(),
    "a test stream": lambda p: p | test_stream.TestStream().advance_processing_time(1),
}


@pytest.mark.parametrize("feature", FEATURES)
def test_features(server, feature):
    assert f"needs {feature}" in refusal(server, build=FEATURES[feature])
