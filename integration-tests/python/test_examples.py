"""Beam's examples, run as a user runs them, against Python's own runner."""

import ast
import subprocess
import sys
from pathlib import Path

import apache_beam as beam
import pytest

from support.jobs import license_counts
from support.pipelines import pipeline

ROOT = Path(__file__).parents[2]
GANTRY = ["--runner=gantry_beam.GantryRunner"]
REFERENCE = ["--runner=FnApiRunner"]


def lines(prefix):
    shards = prefix.parent.glob(f"{prefix.name}-*")
    return sorted(line for shard in shards for line in shard.read_text().splitlines())


def example(module, output, *flags):
    command = [sys.executable, "-m", f"apache_beam.examples.{module}", f"--output={output}", *flags]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    assert lines(output)
    return lines(output), sorted(finished.stdout.splitlines())


def test_wordcount_both_ways(server, tmp_path):
    text = ROOT / "LICENSE"
    expected = license_counts()
    for name, flags in [
        ("gantry", GANTRY),
        ("loopback", server.loopback_flags()),
        ("reference", REFERENCE),
    ]:
        assert example("wordcount", tmp_path / name, f"--input={text}", *flags)[0] == expected


def test_wordcount_dataframe(tmp_path):
    def run(name, flags):
        rows, printed = example(
            "wordcount_dataframe", tmp_path / name, f"--input={ROOT / 'LICENSE'}", *flags
        )
        # Each shard has its own header.
        return [row for row in rows if row != "word,count"], printed

    ours = run("gantry", GANTRY)
    assert ours == run("reference", REFERENCE) and ours[1]


def test_tfidf(tmp_path):
    def scores(name, flags):
        rows, _ = example("complete.tfidf", tmp_path / name, f"--uris={ROOT}/proto/beam/*", *flags)
        return {(word, uri): score for word, (uri, score) in map(ast.literal_eval, rows)}

    assert scores("gantry", GANTRY) == pytest.approx(scores("reference", REFERENCE))


def test_cogroupbykey_join(tmp_path):
    def join(name, flags):
        with pipeline(*flags) as p:
            people = p | "People" >> beam.Create([(n, f"person {n}") for n in range(0, 300, 2)])
            orders = p | "Orders" >> beam.Create([(n % 200, n / 4) for n in range(2000)])
            joined = {"names": people, "amounts": orders} | beam.CoGroupByKey()
            rows = joined | beam.MapTuple(
                lambda key, both: repr((key, both["names"], sorted(both["amounts"])))
            )
            rows | beam.io.WriteToText(str(tmp_path / name))
        return lines(tmp_path / name)

    ours = join("gantry", GANTRY)
    assert len(ours) == 250 and ours == join("reference", REFERENCE)
