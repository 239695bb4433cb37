"""Staged packages in the workers that ``GantryRunner`` starts."""

import importlib.util

import apache_beam as beam
import pytest
from apache_beam.testing.util import assert_that, equal_to

from support import jobs, packages
from support.pipelines import pipeline


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def test_packages_are_installed_once_for_each_content(server, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "requirements-cache"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    # With no index, pip builds with the interpreter's own setuptools.
    monkeypatch.setenv("PIP_NO_BUILD_ISOLATION", "0")
    installed = []
    for edition in ("one", "one", "two"):
        flags = [
            flag for flag in packages.all_three_kinds(tmp_path, edition) if "_cache" not in flag
        ]
        result = jobs.check_packages(edition, *server.process_flags(), *flags)
        installed.append(jobs.messages(server, result).count("Installing the job's packages"))
    assert installed == [1, 0, 1]
    assert not importlib.util.find_spec("extra")


def test_a_staged_package_replaces_an_installed_one_for_its_job_only(server, tmp_path):
    staged = packages.wheel(tmp_path, "tenacity", "retry = 'staged'")
    with pipeline(*server.process_flags(), f"--extra_package={staged}") as p:
        assert_that(
            p | beam.Impulse() | beam.Map(lambda _: __import__("tenacity").retry),
            equal_to(["staged"]),
        )
    assert callable(__import__("tenacity").retry)


def test_a_requirement_that_cannot_be_met_is_named(server, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    (tmp_path / "requirements.txt").write_text("unobtainium==9")
    flags = [f"--requirements_file={tmp_path}/requirements.txt", "--max_num_workers=1"]
    with (
        pytest.raises(RuntimeError, match="unobtainium==9"),
        pipeline(*server.process_flags(), *flags) as p,
    ):
        p | beam.Impulse() | beam.Map(len)
