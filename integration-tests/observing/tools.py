"""The programs that look at a server."""

import contextlib
import http.client
import json
import shutil

from playwright.sync_api import expect, sync_playwright

from support.server import wait_for

PATIENCE = 90


def program(name):
    path = shutil.which(name)
    assert path, f"these tests need {name} on PATH"
    return path


def until(condition):
    """For a condition that is too costly to try many times a second."""
    return wait_for(condition, PATIENCE, pause=0.3)


def ask(server, *command):
    finished = server.command(*command, "--json")
    assert finished.stdout, finished.stderr
    return json.loads(finished.stdout)


def finding(server, job, kind):
    def found():
        return [one for one in ask(server, "status", job)["findings"] if one["kind"] == kind]

    return until(found)


def fetch(server, path, method="GET", **headers):
    address = server.dashboard.removeprefix("http://")
    with contextlib.closing(http.client.HTTPConnection(address)) as connection:
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request(method, path, headers=named)
        response = connection.getresponse()
        return response.status, response.read().decode()


@contextlib.contextmanager
def browser():
    expect.set_options(timeout=PATIENCE * 1000)
    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=flags)


@contextlib.contextmanager
def open_page(chromium):
    """It agrees to every question, and no script on it may throw."""
    page, errors = chromium.new_page(viewport={"width": 1280, "height": 800}), []
    page.set_default_timeout(PATIENCE * 1000)
    page.on("dialog", lambda dialog: dialog.accept())
    page.on("pageerror", lambda error: errors.append(error))
    with contextlib.closing(page):
        yield page
    assert not errors
