"""Python and Beam YAML call Rust transforms."""

# Beam makes no nullable field of `X | None`.
# ruff: noqa: UP045

import random
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Optional

import apache_beam as beam
import grpc
import numpy as np
import pytest
from apache_beam.portability.api import (
    beam_artifact_api_pb2,
    beam_artifact_api_pb2_grpc,
    beam_runner_api_pb2,
)
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms import window
from apache_beam.transforms.external import SchemaAwareExternalTransform as Rust

from harness import programs
from support.pipelines import at, collect, pipeline

EXAMPLES = programs.ROOT / "sdk-harness" / "examples"


class Inner(NamedTuple):
    note: Optional[str]
    number: int


class Everything(NamedTuple):
    """In another order than in Rust, and with a field that Rust does not have."""

    text: str
    unknown_to_rust: Sequence[Inner]
    inner: Optional[Inner]
    flag: bool
    tiny: np.int8
    short: np.int16
    int: np.int32
    long: int
    single: np.float32
    double: float
    blob: bytes
    list: Sequence[Optional[str]]
    map: Mapping[str, Inner]
    maybe: Optional[np.int32]


class Order(NamedTuple):
    quantity: int
    item: str


for row_type in (Everything, Order):
    beam.coders.registry.register_coder(row_type, beam.coders.RowCoder)


@pytest.fixture(scope="module")
def service():
    with programs.expansion_service(programs.CASES) as address:
        yield address


@pytest.fixture
def p(server):
    return pipeline(*server.loopback_flags())


def everything(generator):
    def signed(bits):
        return generator.choice(
            [-(2 ** (bits - 1)), 2 ** (bits - 1) - 1, generator.randint(-99, 99)]
        )

    def text():
        return "".join(generator.choices("aB é日\0", k=generator.choice([0, 3, 200])))

    def maybe(value):
        return generator.choice([value, None])

    def inner():
        return Inner(maybe(text()), signed(64))

    return Everything(
        text(),
        [inner()],
        maybe(inner()),
        generator.random() < 0.5,
        generator.randrange(128),  # Python cannot write a negative byte.
        *(signed(bits) for bits in (16, 32, 64)),
        signed(8) / 4,
        generator.random(),
        generator.randbytes(5),
        [maybe(text()) for _ in range(generator.randrange(3))],
        {text(): inner() for _ in range(generator.randrange(3))},
        maybe(signed(32)),
    )


def plain(value):
    if hasattr(value, "_asdict"):
        value = {
            name: field for name, field in value._asdict().items() if name != "unknown_to_rust"
        }
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return value


def test_rows_of_every_type_cross_both_ways(p, service):
    generator = random.Random(1)
    rows = [everything(generator) for _ in range(200)]
    with p:
        created = p | beam.Create(rows).with_output_types(Everything)
        outputs = created | Rust("cases:revise:v1", service, suffix="!", case="upper")
        flagged, others = collect(outputs["flagged"]), collect(outputs["others"])
    for flag, returned in ((True, flagged), (False, others)):
        revised = [r._replace(text=r.text.replace("a", "A") + "!") for r in rows if r.flag == flag]
        by_double = [sorted(part, key=lambda row: row.double) for part in (returned, revised)]
        assert list(map(plain, by_double[0])) == list(map(plain, by_double[1]))


def orders(p, *timed):
    created = p | beam.Create(timed)
    return created | beam.MapTuple(lambda s, item, n: at(s, Order(n, item))).with_output_types(
        Order
    )


class Decade(window.BoundedWindow):
    def __init__(self, start):
        super().__init__(start + 10)
        self.first = start

    def __eq__(self, other):
        return self.first == other.first

    def __hash__(self):
        return self.first


class DecadeCoder(beam.coders.PickleCoder):
    def is_deterministic(self):
        return True


class Decades(window.NonMergingWindowFn):
    """Its windows are pickled, so Rust can only pass them on."""

    def assign(self, context):
        return [Decade(int(context.timestamp) // 10 * 10)]

    def get_window_coder(self):
        return DecadeCoder()


@pytest.mark.parametrize(
    "windows, ends",
    [(window.FixedWindows(10), (10, 20)), (window.Sessions(5), (7, 16)), (Decades(), (10, 20))],
)
def test_windows_from_python_hold_in_rust(p, service, windows, ends):
    with p:
        timed = orders(p, (1, "tea", 1), (2, "tea", 2), (11, "tea", 4))
        totals = timed | beam.WindowInto(windows) | Rust("cases:total:v1", service, factor=10)
        described = totals | beam.Map(lambda row, w=beam.DoFn.WindowParam: (int(w.end), *row))
        assert_that(described, equal_to([(ends[0], "tea", 30), (ends[1], "tea", 40)]))


def test_two_inputs_and_values_that_are_not_rows(p, service):
    with p:
        prices = p | "Prices" >> beam.Create([("tea", 1.5)]).with_output_types(tuple[str, float])
        inputs = {"orders": orders(p, (0, "tea", 2), (0, "tea", 3)), "prices": prices}
        assert_that(inputs | Rust("cases:invoice:v1", service), equal_to([3.0, 4.5]))


def test_the_outputs_of_two_uses_can_be_flattened_with_pythons_rows(p, service):
    class Total(NamedTuple):
        item: str
        quantity: int

    beam.coders.registry.register_coder(Total, beam.coders.RowCoder)
    with p:
        tea = orders(p, (0, "tea", 1))
        once = tea | "Once" >> Rust("cases:total:v1", service, factor=2)
        twice = once | "Twice" >> Rust("cases:total:v1", service, factor=3) | beam.Reshuffle()
        jam = p | "Jam" >> beam.Create([Total("jam", 1)]).with_output_types(Total)
        together = (jam, once, twice) | beam.Flatten() | beam.Map(tuple)
        assert_that(together, equal_to([("jam", 1), ("tea", 2), ("tea", 6)]))


@pytest.mark.parametrize(
    "flags",
    [
        ["--environment_type=LOOPBACK"],
        ["--environment_type=PROCESS", f"--environment_config={programs.BOOT}"],
    ],
    ids=["the service is the worker", "the service's program is staged"],
)
def test_other_environments_of_a_service(p, flags):
    with programs.expansion_service(programs.CASES, *flags) as address, p:
        totals = orders(p, (0, "tea", 2)) | Rust("cases:total:v1", address, factor=2)
        assert_that(totals | beam.Map(tuple), equal_to([("tea", 4)]))


def test_discovery(service):
    found = {config.identifier: config for config in Rust.discover(service)}
    assert sorted(found) == ["cases:invoice:v1", "cases:revise:v1", "cases:total:v1"]
    revise = found["cases:revise:v1"]
    assert revise.configuration_schema.__annotations__ == {"case": str, "suffix": Optional[str]}
    assert (revise.inputs, revise.outputs) == (["input"], ["flagged", "others"])
    assert revise.description.startswith("Changes the text")


@pytest.mark.parametrize(
    "name, settings, element, reason",
    [
        ("absent", {}, Order(1, ""), "no transform 'cases:absent:v1', only .*cases:total:v1"),
        ("total", {}, Order(1, ""), "its configuration is wrong: field `factor` is missing"),
        ("total", {"factor": "2"}, Order(1, ""), "`factor`: expected i64, but found a string"),
        ("total", {"factr": 2}, Order(1, ""), "it has no setting `factr`"),
        ("revise", {"case": "title"}, Order(1, ""), "unknown variant `title`"),
        ("total", {"factor": 2}, beam.Row(item=""), "read as .*Order: field `quantity` is missing"),
        ("total", {"factor": 2}, {1, 2}, "pickled_python.*with_output_types"),
        ("invoice", {}, Order(1, ""), "it needs the input 'prices'"),
    ],
)
def test_a_wrong_call_is_refused_at_expansion(p, service, name, settings, element, reason):
    elements = p | beam.Create([element])
    with pytest.raises(RuntimeError, match=reason):
        elements | Rust(f"cases:{name}:v1", service, **settings)


def test_the_service_is_on_loopback_and_hands_out_no_other_file(service, tmp_path):
    assert service.startswith("127.0.0.1:")
    (tmp_path / "private").write_text("secret")
    payload = beam_runner_api_pb2.ArtifactFilePayload(path=str(tmp_path / "private"))
    artifact = {
        "type_urn": "beam:artifact:type:file:v1",
        "type_payload": payload.SerializeToString(),
    }
    with grpc.insecure_channel(service) as channel, pytest.raises(grpc.RpcError, match="NOT_FOUND"):
        artifacts = beam_artifact_api_pb2_grpc.ArtifactRetrievalServiceStub(channel)
        list(artifacts.GetArtifact(beam_artifact_api_pb2.GetArtifactRequest(artifact=artifact)))


def test_the_python_example(server, tmp_path):
    files = [f"--program={programs.WORDCOUNT}", "--input=LICENSE", f"--output={tmp_path}/counts"]
    programs.run(
        sys.executable,
        EXAMPLES / "count_words.py",
        *files,
        *server.process_flags(),
        cwd=programs.ROOT,
    )
    programs.check_counts(tmp_path)


def test_the_yaml_example(server, monkeypatch):
    monkeypatch.chdir(programs.ROOT)
    with programs.expansion_service(programs.WORDCOUNT) as address:
        text = (EXAMPLES / "count_words.yaml").read_text().replace("localhost:8097", address)
        command = [sys.executable, "-m", "apache_beam.yaml.main", f"--yaml_pipeline={text}"]
        log = programs.run(*command, *server.loopback_flags()).stderr
    frequent = {word: count for word, count in programs.LICENSE_WORDS.items() if count > 60}
    assert log.count('{"word":') == len(frequent) > 1
    assert all(f'{{"word": "{word}", "count": {count}}}' in log for word, count in frequent.items())
