"""A real Prometheus, with the configuration and the rules that are shipped."""

import contextlib
import http.client
import json
import subprocess
import urllib.parse
from pathlib import Path

import apache_beam as beam
import psutil

from observing import pipelines
from observing.pipelines import HOSTILE
from observing.tools import fetch, program, until
from support.pipelines import Count
from support.server import running_server

SHIPPED = Path(__file__).parents[2] / "docker" / "prometheus"


@contextlib.contextmanager
def prometheus(server, folder):
    """Yields a function that runs a query. Only the target and the waiting times are changed."""
    config = (SHIPPED / "prometheus.yml").read_text().replace("15s", "2s")
    target = server.dashboard.removeprefix("http://")
    (folder / "prometheus.yml").write_text(config.replace("job-api:8074", target))
    (folder / "alerts.yml").write_text((SHIPPED / "alerts.yml").read_text().replace("5m", "1s"))
    flags = [
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        "--web.listen-address=127.0.0.1:0",
    ]

    def query(expression):
        with contextlib.closing(http.client.HTTPConnection(*listener.laddr)) as connection:
            connection.request("GET", f"/api/v1/query?query={urllib.parse.quote(expression)}")
            response = connection.getresponse()
            found = json.load(response)["data"]["result"] if response.status != 503 else []
        return [{**series["metric"], "value": float(series["value"][1])} for series in found]

    with psutil.Popen([program("prometheus"), *flags], cwd=folder) as process:
        try:
            (listener,) = until(
                lambda: [s for s in process.net_connections() if s.status == "LISTEN"]
            )
            yield query
        finally:
            process.kill()


def test_alerts_fire_for_a_stalled_watermark_and_a_failed_job(tmp_path):
    with running_server() as server, prometheus(server, tmp_path) as query:
        stalled = pipelines.frozen_source(
            pipelines.in_test(server, "--streaming", f"--job_name={HOSTILE}\n")
        )
        failed = pipelines.failing(pipelines.in_test(server))
        firing = 'ALERTS{{alertstate="firing", alertname="{}", {}}}'.format

        alerts = until(lambda: query(firing("GantryWatermarkStalled", 'transform="Read orders"')))
        assert [(a["job_id"], a["job_name"]) for a in alerts] == [
            (stalled.job_id(), f"{HOSTILE}\n")
        ]
        alerts = until(lambda: query(firing("GantryJobFailed", "")))
        assert [alert["job_id"] for alert in alerts] == [failed.job_id()]
        assert until(lambda: query('gantry_user_counter{namespace="count", name="read"} > 0'))
        assert until(lambda: query('gantry_stage_backlog_elements{transform="Join"}'))
        assert until(lambda: query("gantry_disk_free_bytes < gantry_disk_size_bytes"))
        assert until(lambda: query("gantry_job_retries_total == 0"))

        stalled.cancel()
        assert until(lambda: not query(firing("GantryWatermarkStalled", "")))


def test_the_rules_for_retries_and_disk_space():
    command = [program("promtool"), "test", "rules", Path(__file__).with_name("alert_cases.yml")]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr


def test_a_job_with_a_metric_for_each_key_has_bounded_series(server):
    p = pipelines.in_test(server, "--streaming")
    p | Count(100) | beam.Map(lambda n: beam.metrics.Metrics.counter("keys", str(n % 300)).inc())
    result = p.run()
    until(lambda: "gantry_omitted_from_scrape 101" in fetch(server, "/metrics")[1])
    lines = fetch(server, "/metrics")[1].splitlines()
    assert sum(line.startswith("gantry_user_counter{") for line in lines) == 200
    assert all(line.startswith(("gantry_", "# ")) for line in lines)
    result.cancel()
