"""What an open dashboard costs a job, with the browser on the same cores as the workers."""

import statistics
import time

import apache_beam as beam
import psutil
from observing import pipelines
from observing.tools import browser, open_page

from support.pipelines import metric, pipeline
from support.server import running_server

RECORDS = 3_000_000
PARTS = 16
SETTLING_SECONDS = 0.5
STEADY_SECONDS = 20


def group_records(server):
    def part(first):
        return ((n % 100_000, b"%090d" % n) for n in range(first, RECORDS, PARTS))

    def count(_, values):
        beam.metrics.Metrics.counter("bench", "records").inc(sum(1 for _ in values))

    p = pipeline(*server.process_flags())
    records = (
        p | beam.Create(range(PARTS)) | beam.FlatMap(part).with_output_types(tuple[int, bytes])
    )
    records | beam.GroupByKey() | beam.MapTuple(count)
    return p.run()


def measure(server, page, is_open):
    """The job's seconds and the server's CPU seconds. The browser opens the job from the list."""
    page.goto(server.dashboard if is_open else "about:blank")
    time.sleep(SETTLING_SECONDS)
    process = psutil.Process(server.process.pid)
    start, cpu = time.perf_counter(), sum(process.cpu_times()[:2])
    result = group_records(server)
    if is_open:
        page.goto(f"{server.dashboard}/#/{result.job_id()}")
    result.wait_until_finish()
    figures = time.perf_counter() - start, sum(process.cpu_times()[:2]) - cpu
    assert metric(result, "counters", "records").committed == RECORDS
    assert not is_open or page.locator(".box").count()
    return figures


def run(rounds):
    runs = {False: [], True: []}
    with running_server() as server, browser() as chromium, open_page(chromium) as page:
        measure(server, page, True)
        for is_open in [False, True, True, False] * rounds:
            runs[is_open].append(measure(server, page, is_open))
    print("| Dashboard | Seconds | Server's CPU seconds |\n|---|---|---|")
    medians = []
    for is_open, figures in runs.items():
        seconds, cpu = zip(*figures, strict=True)
        medians.append(statistics.median(seconds))
        cells = f"{medians[-1]:.2f} ({min(seconds):.2f} to {max(seconds):.2f})"
        print(f"| {'Open' if is_open else 'Closed'} | {cells} | {statistics.median(cpu):.2f} |")
    print(f"\nThe open dashboard changes the median by {medians[1] / medians[0] - 1:+.1%}.")
    steady_cost()


def steady_cost():
    """CPU time is steadier than a job's duration, whose noise is about as large as the effect."""

    def cpu(processes):
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    with running_server() as server, browser() as chromium, open_page(chromium) as page:
        result = pipelines.stream(pipelines.in_process(server, "--streaming"))
        page.goto(f"{server.dashboard}/#/{result.job_id()}")
        time.sleep(STEADY_SECONDS / 2)
        family = psutil.Process().children(recursive=True)
        watched = [process for process in family if "chrom" in process.name()]
        before = cpu(watched)
        time.sleep(STEADY_SECONDS)
        share = (cpu(watched) - before) / STEADY_SECONDS
        assert watched and page.locator(".box").count()
        result.cancel()
    print(f"Following a stream takes the browser {share:.1%} of one core.")
