"""The dashboard in headless Chromium."""

import http.server
import re
import threading

import pytest
from playwright.sync_api import expect

from observing import pipelines
from observing.pipelines import HOSTILE
from observing.tools import ask, until

ATTACK = """async ([dashboard, job]) => {
    const url = `${dashboard}/api/jobs/${job}`;
    const attempts = [
        fetch(url).then((response) => response.text()),
        fetch(`${dashboard}/metrics`).then((response) => response.text()),
        fetch(`${url}/cancel`, {method: "POST", headers: {"X-Gantry-Action": "cancel"}}),
        fetch(`${url}/cancel`, {method: "POST", mode: "no-cors"}).then((answer) => answer.json()),
    ];
    const outcomes = await Promise.allSettled(attempts);
    document.body.innerHTML = `<form method="post" action="${url}/cancel"><button>Go`;
    return outcomes.map((outcome) => outcome.status);
}"""


def box(page, name):
    return page.get_by_role("button", name=name, exact=True)


def tab(page, name):
    page.locator("nav").get_by_role("link", name=name).click()


def test_a_stream_is_followed_and_drained(server, page):
    page.goto(server.dashboard)
    result = pipelines.stream(pipelines.in_process(server, "--streaming", "--job_name=orders"))
    page.get_by_role("link", name="orders").click()
    expect(page.locator("h1 .state")).to_have_text("RUNNING")
    expect(box(page, "Measure")).to_contain_text(re.compile(r"stage \d+ · Python.*[1-9].* out"))
    expect(box(page, "Measure")).not_to_have_text(box(page, "Measure").text_content())

    expect(box(page, "Read/ParDo(_CountFn)")).to_have_count(0)
    box(page, "Read").click()
    box(page, "Read/ParDo(_CountFn)").click()
    expect(page.locator("aside")).to_contain_text("splittable stage in Python")

    tab(page, "stages")
    source = page.get_by_role("row").filter(has_text="splittable stage in Python")
    expect(source).to_contain_text("this source reports nothing later")
    expect(source.locator("polyline").last).to_have_attribute("points", re.compile(r"\d \d"))
    tab(page, "metrics")
    expect(page.get_by_role("row").filter(has_text="limit")).to_contain_text("gauge7")
    tab(page, "workers")
    page.get_by_role("button", name="Stacks").click()
    expect(page.locator(".stacks")).to_contain_text("THREAD DUMP")

    page.get_by_role("button", name="drain").click()
    expect(page.locator("h1 .state")).to_have_text("DRAINED")
    expect(page.get_by_role("button", name="cancel")).to_be_hidden()
    assert result.wait_until_finish() == "DRAINED"


def test_a_failed_job_shows_its_error_and_users_markup_stays_text(server, page):
    flags = [
        f"--job_name={HOSTILE}",
        "--shop_password=open-sesame",
        "--experiments=enable_data_sampling",
    ]
    result = pipelines.failing(pipelines.in_process(server, *flags), HOSTILE, HOSTILE)

    def shows_as_text(selector):
        expect(page.locator(selector).first).to_contain_text("<img src=x onerror=")
        assert page.locator("main img").count() == 0 and "open-sesame" not in page.content()

    page.goto(server.dashboard)
    row = page.get_by_role("row").filter(has_text=result.job_id())
    expect(row).to_contain_text("FAILED")
    shows_as_text("table")
    row.get_by_role("link").click()
    expect(page.locator(".error .cause")).to_contain_text("ValueError: cake has no price")
    expect(page.locator(".error pre")).to_contain_text("in parse_price")
    expect(page.locator(".error code")).to_have_text("{'item': 'cake', 'price': 'free'}")
    shows_as_text("h1")
    shows_as_text(".box.fault")

    tab(page, "logs")
    expect(page.locator(".logs")).to_contain_text("Retrying a bundle")
    page.get_by_placeholder("Search the log").fill("FAILED 4 times")
    expect(page.locator(".logs td pre")).to_have_count(1)
    shows_as_text(".logs td pre")
    tab(page, "samples")
    shows_as_text(".samples")
    tab(page, "options")
    expect(page.get_by_role("row").filter(has_text="shop_password")).to_contain_text("********")
    shows_as_text(".options")
    assert page.evaluate("window.hacked") is None


def test_a_large_pipeline_folds_and_is_searched(server, page):
    result = pipelines.large(pipelines.in_test(server))
    result.wait_until_finish()
    page.goto(f"{server.dashboard}/#/{result.job_id()}")
    expect(page.locator(".box")).to_have_count(27)
    expect(page.locator(".edge")).to_have_count(37)
    page.get_by_placeholder("Find a transform").fill("enrich region 9/rule 12")
    page.keyboard.press("Enter")
    expect(box(page, "Enrich region 9/Rule 12")).to_be_in_viewport()
    expect(box(page, "Enrich region 9/Rule 12")).to_contain_text("100 out")
    page.get_by_role("button", name="Unfold all").click()
    transforms = ask(server, "status", result.job_id())["transforms"]
    assert len(transforms) > 300
    expect(page.locator(".box")).to_have_count(len(transforms))


@pytest.fixture
def other_port():
    class EmptyPage(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(b"<body>Another site</body>")

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), EmptyPage) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        yield site.server_port
        site.shutdown()


def test_only_the_dashboards_own_page_can_read_or_cancel(server, page, other_port):
    job = pipelines.stream(pipelines.in_test(server, "--streaming")).job_id()
    until(lambda: ask(server, "workers", job))
    for host in ("localhost", "127.0.0.1"):
        page.goto(f"http://{host}:{other_port}")
        assert page.evaluate(ATTACK, [server.dashboard, job]) == ["rejected"] * 4
        page.get_by_role("button").click()
        expect(page.locator("body")).to_contain_text("Pages of other sites cannot use")
    assert ask(server, "status", job)["job"]["state"] == "RUNNING"

    page.goto(f"{server.dashboard}/#/{job}")
    page.get_by_role("button", name="cancel").click()
    expect(page.locator("h1 .state")).to_have_text("CANCELLED")
