"""A job changes engine by one flag, and its output does not change."""

import random

import apache_beam as beam
import pytest
from apache_beam.io.external.generate_sequence import GenerateSequence
from containers.compose import ENDPOINT
from sdks import examples

from flink import pipelines, rest
from flink.pipelines import Folder, flags
from support import jobs, packages
from support.pipelines import metric, pipeline

pytestmark = pytest.mark.timeout(400)
both_engines = pytest.mark.parametrize("engine", ["native", "flink"])


def check_where_it_ran(result, engine, folder):
    assert len(rest.jobs_for(result.job_id())) == (engine == "flink")
    # Each TaskManager has a host name of its own, and the native engine has one Python worker.
    assert len(folder.hosts()) == (2 if engine == "flink" else 1)


@both_engines
def test_word_count(cluster, engine):
    jobs.check_wordcount(Folder(cluster).path, *flags("--runner=PortableRunner", engine=engine))


@both_engines
def test_join(cluster, engine):
    folder = Folder(cluster)
    with pipelines.join(pipeline(*flags(engine=engine)), folder) as p:
        pass
    assert folder.lines() == pipelines.JOINED
    check_where_it_ran(p.result, engine, folder)
    counter = metric(p.result, "counters", "customers")
    assert (counter.key.step, counter.committed) == ("amounts", 50)


@both_engines
def test_windowed_stateful_stream(cluster, engine):
    folder = Folder(cluster)
    with pipelines.stream(pipeline(*flags("--streaming", engine=engine)), folder, 500) as p:
        pass
    assert folder.lines() == pipelines.stream_result(500)
    check_where_it_ran(p.result, engine, folder)
    assert metric(p.result, "counters", "read").committed == 500
    if engine == "flink":
        assert rest.about(p.result.job_id(), "checkpoints/config")["interval"] == 10_000
        left = cluster.compose("exec", "flink-jobmanager", "find", "/checkpoints")
        assert "savepoint" not in left


@both_engines
def test_python_calls_java(cluster, engine):
    folder = Folder(cluster)
    with pipeline(*flags(engine=engine)) as p:
        numbers = p | GenerateSequence(1, 101, expansion_service="127.0.0.1:8097")
        sums = numbers | beam.WithKeys(lambda number: number % 20) | beam.CombinePerKey(sum)
        folder.write(sums | beam.Map(folder.note_host))
    expected = [(key, sum(n for n in range(1, 101) if n % 20 == key)) for key in range(20)]
    assert folder.lines() == pipelines.lines_of(expected)
    check_where_it_ran(p.result, engine, folder)


@pytest.mark.parametrize("check", [examples.check_java, examples.check_go])
def test_java_and_go_choose_flink_with_an_experiment(cluster, check):
    before = len(rest.get("jobs/overview")["jobs"])
    check(ENDPOINT, Folder(cluster).path, "--experiments=engine=flink,parallelism=1")
    assert len(rest.get("jobs/overview")["jobs"]) == before + 1


def test_staged_packages_reach_the_workers_with_no_shared_folder(server, tmp_path):
    staged = packages.all_three_kinds(tmp_path, "for Flink")
    # The TaskManager hands it over in pieces.
    text = random.Random(0).randbytes(5 << 20).hex()
    packages.wheel(tmp_path, "extra", f"NAME = __name__\n# {text}")
    given = flags(*staged, "--parallelism=1", endpoint=server.endpoint)
    result = jobs.check_packages("for Flink", *given)
    assert rest.about(result.job_id())["state"] == "FINISHED"
