import json
import sys

from sdks.toolchains import EXAMPLES, output_of
from support.jobs import LICENSE, license_counts, written_counts

GANTRY = "--runner=gantry_beam.GantryRunner"


def test_word_count(tmp_path):
    files = [f"--input={LICENSE}", f"--output={tmp_path}/counts"]
    output_of(sys.executable, EXAMPLES / "python" / "wordcount.py", GANTRY, *files)
    assert written_counts(tmp_path) == license_counts()


def test_yaml(tmp_path):
    (tmp_path / "orders.csv").write_text("city,price\nOslo,5\nLima,7\nOslo,11\nPune,0\n")
    spec = f"--yaml_pipeline_file={EXAMPLES / 'python' / 'totals.yaml'}"
    output_of(sys.executable, "-m", "apache_beam.yaml.main", spec, GANTRY, cwd=tmp_path)
    shards = tmp_path.glob("totals.json-*")
    rows = [json.loads(line) for shard in shards for line in shard.read_text().split()]
    assert sorted((row["city"], row["price"]) for row in rows) == [("Lima", 7), ("Oslo", 16)]
