"""Everything here runs under GantryRunner with no other flag, and so on this machine's JVM."""

import typing

import apache_beam as beam
import pytest
from apache_beam.io.jdbc import ReadFromJdbc, WriteToJdbc
from apache_beam.io.kafka import ReadFromKafka, WriteToKafka
from apache_beam.testing import test_stream
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms.external import JavaExternalTransform, JavaJarExpansionService
from apache_beam.transforms.sql import SqlTransform
from apache_beam.utils.subprocess_server import JavaJarServer

from sdks import services
from sdks.toolchains import HERE, JAVA_BEAM_VERSION, maven_jars
from support.pipelines import at, metric, pipeline
from support.server import wait_for

GANTRY = "--runner=gantry_beam.GantryRunner"


class Order(typing.NamedTuple):
    customer: int
    price: float


class Customer(typing.NamedTuple):
    id: int
    city: str


for row_type in (Order, Customer):
    beam.coders.registry.register_coder(row_type, beam.coders.RowCoder)

ORDERS = [Order(1, 5.0), Order(2, 7.0), Order(1, 11.0), Order(3, 2.0)]
CUSTOMERS = [Customer(1, "Oslo"), Customer(2, "Lima"), Customer(3, "Oslo")]


def initials(service):
    return JavaExternalTransform("gantry.Initials", expansion_service=service)(1)


def test_python_groups_what_java_has_keyed_and_sees_its_metrics(service):
    with pipeline(GANTRY) as p:
        words = p | beam.Create(["ab", "b", "ac"]).with_output_types(str)
        groups = words | initials(service) | beam.GroupByKey()
        groups |= beam.MapTuple(lambda initial, words: (initial, sorted(words)))
        assert_that(groups, equal_to([("a", ["ab", "ac"]), ("b", ["b"])]))
    assert metric(p.result, "counters", "words").committed == 3


def test_a_java_exception_reaches_python(service):
    with pytest.raises(RuntimeError, match="StringIndexOutOfBounds"), pipeline(GANTRY) as p:
        p | beam.Create([""]).with_output_types(str) | initials(service)


def test_a_service_that_python_starts_lends_its_jvm():
    jar, *others = maven_jars(HERE / "java")
    with pipeline(GANTRY) as p:
        cheap = (
            p
            | beam.Create(ORDERS)
            | SqlTransform(
                "SELECT customer FROM PCOLLECTION WHERE price < 6",
                expansion_service=JavaJarExpansionService(jar, classpath=others),
            )
        )
        assert_that(cheap | beam.Map(tuple), equal_to([(1,), (3,)]))


def test_sql_joins_two_tables_and_averages(service):
    query = "SELECT city, AVG(price) p FROM orders JOIN customers ON customer = id GROUP BY city"
    with pipeline(GANTRY) as p:
        tables = {
            "orders": p | "Orders" >> beam.Create(ORDERS),
            "customers": p | "Customers" >> beam.Create(CUSTOMERS),
        }
        averages = tables | SqlTransform(query, expansion_service=service)
        assert_that(averages | beam.Map(tuple), equal_to([("Oslo", 6.0), ("Lima", 7.0)]))


def order_stream():
    stream = test_stream.TestStream()
    for second, order in zip([1, 2, 3, 12], ORDERS, strict=True):
        stream.advance_watermark_to(second).add_elements([at(second, tuple(order))])
    rows = beam.MapTuple(Order).with_output_types(Order)
    return (
        stream.advance_watermark_to_infinity()
        | rows
        | beam.WindowInto(beam.window.FixedWindows(10))
    )


def with_window(row, window=beam.DoFn.WindowParam):
    return int(window.start), *row


def test_sql_aggregates_each_window_of_a_stream(service):
    query = "SELECT customer, SUM(price) p FROM PCOLLECTION GROUP BY customer"
    with pipeline(GANTRY) as p:
        sums = p | order_stream() | SqlTransform(query, expansion_service=service)
        expected = [(0, 1, 16.0), (0, 2, 7.0), (10, 3, 2.0)]
        assert_that(sums | beam.Map(with_window), equal_to(expected))


def test_sql_joins_a_stream_to_a_table(service):
    query = "SELECT city, price FROM orders JOIN customers ON customer = id"
    with pipeline(GANTRY) as p:
        tables = {"orders": p | order_stream(), "customers": p | beam.Create(CUSTOMERS)}
        joined = tables | SqlTransform(query, expansion_service=service)
        expected = [(0, "Oslo", 5.0), (0, "Lima", 7.0), (0, "Oslo", 11.0), (10, "Oslo", 2.0)]
        assert_that(joined | beam.Map(with_window), equal_to(expected))


@pytest.mark.timeout(600)
def test_jdbc_reads_and_writes_postgresql():
    """With Beam's own expansion service and driver, which the SDK downloads."""
    target = ":sdks:java:extensions:schemaio-expansion-service:shadowJar"
    jar = JavaJarServer.path_to_beam_jar(target, version=JAVA_BEAM_VERSION)
    with services.postgres() as (address, query), JavaJarServer.beam_services({target: jar}):
        query(
            "CREATE TABLE customers (id BIGINT, city TEXT);"
            "CREATE TABLE cities (id BIGINT, city TEXT);"
            "INSERT INTO customers SELECT n, 'Città ' || n % 3 FROM generate_series(1, 3000) n"
        )
        database = {
            "driver_class_name": "org.postgresql.Driver",
            "jdbc_url": f"jdbc:postgresql://{address}/postgres",
            "username": "gantry",
            "password": "",
        }
        with pipeline(GANTRY) as p:
            (
                p
                | ReadFromJdbc("customers", **database)
                | beam.Map(lambda row: (row.city, row.id))
                | beam.CombinePerKey(max)
                | beam.MapTuple(lambda city, last: Customer(last, city)).with_output_types(Customer)
                | WriteToJdbc("cities", **database)
            )
        rows = query("SELECT id, city FROM cities ORDER BY id")
    assert rows == ["2998|Città 1", "2999|Città 2", "3000|Città 0"]


@pytest.mark.timeout(600)
def test_an_endless_kafka_read_emits_and_drains(service):
    def write(numbers):
        with pipeline(GANTRY) as p:
            records = p | beam.Create(numbers) | beam.Map(lambda n: (b"%d" % n, b"%d" % n))
            records |= beam.Map(tuple).with_output_types(tuple[bytes, bytes])
            records | WriteToKafka(settings, "numbers", expansion_service=service)

    def total():
        assert result.state == "RUNNING", result.wait_until_finish()
        counters = result.metrics().query()["counters"]
        return sum(counter.committed for counter in counters if counter.key.metric.name == "total")

    with services.kafka() as broker:
        settings = {"bootstrap.servers": broker}
        write(range(1000))
        p = pipeline(GANTRY, "--streaming")
        from_start = settings | {"auto.offset.reset": "earliest"}
        records = p | ReadFromKafka(from_start, ["numbers"], expansion_service=service)
        counter = beam.metrics.Metrics.counter("kafka", "total")
        records | beam.MapTuple(lambda _, value: counter.inc(int(value)))
        result = p.run()
        wait_for(lambda: total() == sum(range(1000)), seconds=120)
        write(range(1000, 2000))
        wait_for(lambda: total() == sum(range(2000)))
        result.drain()
        assert result.wait_until_finish() == "DRAINED"
