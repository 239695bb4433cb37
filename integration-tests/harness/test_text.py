import gzip
import random

import apache_beam as beam
import pytest
from apache_beam.io import source_test_utils


def python_reads(pattern):
    return sorted(source_test_utils.read_from_source(beam.io.ReadFromText(str(pattern))._source))


def written(folder, opener=open):
    lines = []
    for shard in folder.iterdir():
        with opener(shard, "rb") as file:
            lines += file.read().decode().split("\n")[:-1]
    return sorted(lines)


def awkward_text(generator, pieces):
    parts = ["\n", "\r\n", "\r", "\r\r\n", "word", " ", "é", "日本", "\ufeff", "\x00", "\u2028"]
    return "".join(generator.choices(parts, k=pieces)).encode()


def test_it_reads_what_python_reads(case, tmp_path):
    generator = random.Random(1)
    contents = [b"", b"\n", b"\r\n", b"a", b"a\r", b"a\r\nb", b"a\n\n", b"x" * 600_000 + b"\r\nend"]
    contents += [awkward_text(generator, generator.randrange(200)) for _ in range(40)]
    source = tmp_path / "in [1]"
    (source / "deeper").mkdir(parents=True)
    (source / "deeper" / "0.txt").write_text("not matched")
    for index, content in enumerate(contents):
        (source / f"{index}.txt").write_bytes(content)
        (source / f"{index}.txt.gz").write_bytes(
            gzip.compress(content[:3]) + gzip.compress(content[3:])
        )
    case("copy", "*.txt*", tmp_path / "out" / "copy", "", cwd=source)
    expected = python_reads(source.rename(tmp_path / "in") / "*.txt*")
    assert written(tmp_path / "out") == expected
    assert len(expected) > 2000


def test_a_file_that_is_split_while_it_is_read_gives_each_line_once(case, tmp_path):
    (tmp_path / "in").write_bytes(awkward_text(random.Random(2), 3_000_000))
    case("copy", tmp_path / "in", tmp_path / "out" / "copy", "")
    assert len(list((tmp_path / "out").iterdir())) > 1
    assert written(tmp_path / "out") == python_reads(tmp_path / "in")


@pytest.mark.parametrize("lines", [0, 2, 1000])
def test_it_writes_exactly_the_shards_asked_for(case, tmp_path, lines):
    (tmp_path / "in").write_text("".join(f"{number}\n" for number in range(lines)))
    case("copy", "in", "out/part", ".txt.gz", "3", cwd=tmp_path)
    names = sorted(shard.name for shard in (tmp_path / "out").iterdir())
    assert names == [f"part-0000{index}-of-00003.txt.gz" for index in range(3)]
    assert written(tmp_path / "out", gzip.open) == sorted(map(str, range(lines)))


def test_a_job_that_fails_publishes_no_shard(case, tmp_path):
    (tmp_path / "in").write_text("line\n" * 100_000 + "fail\n")
    case("copy", "in", "out/part", "", cwd=tmp_path, succeeds=False)
    (drafts,) = (tmp_path / "out").iterdir()
    assert drafts.name.startswith(".gantry-") and any(drafts.iterdir())


@pytest.mark.parametrize(
    "name, content, reason",
    [
        ("a.txt", b"good\r\nb\xc3\xa9\xff\n", "{path} is not UTF-8 at byte offset 9"),
        ("a.gz", gzip.compress(b"ok\n\xc3"), "{path} is not UTF-8 at byte offset 3 of its decomp"),
        ("a.gz", gzip.compress(b"cut short\n" * 99)[:-9], "cannot read {path}: "),
        ("a.bz2", b"", "cannot read {path}: only gzip is supported"),
        ("a.txt", None, "no file matches '{path}'"),
    ],
    ids=["not UTF-8", "not UTF-8 in gzip", "truncated gzip", "other compression", "missing"],
)
def test_bad_input_is_named(case, tmp_path, name, content, reason):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    errors = case("copy", name, "out", "", cwd=tmp_path, succeeds=False).stderr
    assert reason.format(path=tmp_path / name) in errors
