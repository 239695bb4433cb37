"""Run by `make test-tft`, in an environment of its own, because it needs an older Python."""

import random
import tempfile

import pytest
import tensorflow as tf
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam
from apache_beam import Create, Map, Pipeline
from apache_beam.io import WriteToText

from support.server import running_server

FEATURES = {
    "id": tf.io.FixedLenFeature([], tf.int64),
    "x": tf.io.FixedLenFeature([], tf.float32),
    "word": tf.io.FixedLenFeature([], tf.string),
}
_numbers = random.Random(1)
ROWS = [
    {"id": n, "x": _numbers.gauss(5, 2), "word": f"w{int(_numbers.paretovariate(1))}"}
    for n in range(400)
]


def transformed(flags, folder):
    def preprocess(inputs):
        return {
            "id": inputs["id"],
            "z": tft.scale_to_z_score(inputs["x"]),
            "word": tft.compute_and_apply_vocabulary(inputs["word"]),
            "bucket": tft.bucketize(inputs["x"], num_buckets=4, epsilon=0.0001),
        }

    with (
        tempfile.TemporaryDirectory() as scratch,
        Pipeline(argv=flags) as p,
        tft_beam.Context(temp_dir=scratch),
    ):
        dataset = p | Create(ROWS), tft.DatasetMetadata.from_feature_spec(FEATURES)
        (rows, _), _ = dataset | tft_beam.AnalyzeAndTransformDataset(preprocess)
        line = Map(lambda row: f"{row['id']} {row['word']} {row['bucket']} {row['z']}")
        rows | line | WriteToText(str(folder / "rows"))
    lines = [line for shard in folder.glob("rows-*") for line in shard.read_text().splitlines()]
    return sorted(tuple(map(float, line.split())) for line in lines)


@pytest.mark.timeout(900)
def test_z_score_vocabulary_and_quantiles_equal_those_of_the_reference_runner(tmp_path):
    expected = transformed(["--runner=FnApiRunner"], tmp_path / "reference")
    with running_server() as server:
        actual = transformed(server.loopback_flags(), tmp_path / "gantry")
    assert len(expected) == len(ROWS)
    assert [row[:3] for row in actual] == [row[:3] for row in expected]
    # Floating-point sums depend on their order.
    assert [row[3] for row in actual] == pytest.approx([row[3] for row in expected], abs=1e-5)
