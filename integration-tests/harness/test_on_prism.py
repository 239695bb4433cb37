"""The Rust SDK on a runner that is not ours."""

import pytest

from harness import programs

# The first test builds Prism.
pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def on_prism():
    with programs.prism_server() as address:
        yield f"--job_endpoint={address}"


@pytest.mark.parametrize("environment", ["LOOPBACK", "PROCESS"])
def test_word_count(on_prism, tmp_path, environment):
    programs.check_wordcount(tmp_path, on_prism, f"--environment_type={environment}")


@pytest.mark.parametrize(
    "name",
    [
        "batch::closures",
        "batch::side_inputs",
        "batch::windows",
        "keyed::timers",
        "streams::windows",
    ],
)
def test_a_pipeline_that_checks_its_own_result(on_prism, name):
    assert "panicked" not in programs.run(programs.CASES, name, on_prism).stderr


def test_a_failure_comes_with_its_reason(on_prism):
    errors = programs.run(programs.CASES, "failing::error", on_prism, succeeds=False).stderr
    assert "in 'Prices/Parse': bad price" in errors.partition("the job failed")[2]
