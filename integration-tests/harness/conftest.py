import re

import pytest

from harness import programs
from support.server import Server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    # With this little memory, a group of a few megabytes is served page by page.
    server = Server("--workers=2", "--memory=64MiB", folder=tmp_path_factory.mktemp("server"))
    yield server
    server.stop()
    # The log also quotes the panics of workers, which some tests provoke.
    assert not re.search("^thread .* panicked", server.log.read_text(), re.MULTILINE)


@pytest.fixture
def case(server):
    """Runs one of the pipelines in `cases`, with its workers in another process."""

    def run(*arguments, **keywords):
        return programs.run(programs.CASES, *programs.in_process(server), *arguments, **keywords)

    return run
