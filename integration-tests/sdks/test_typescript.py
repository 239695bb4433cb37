import re

from sdks.toolchains import output_of, typescript_examples
from support.jobs import LICENSE, license_counts


def printed_by(example, server, *flags):
    script = typescript_examples() / example
    printed = output_of("node", script, f"--jobEndpoint={server.endpoint}", *flags)
    # The SDK prints its progress there too.
    return sorted(re.findall(r"^[\w']+: \d+$", printed, re.M))


def test_word_count(server):
    assert printed_by("wordcount.js", server, f"--input={LICENSE}") == license_counts()


def test_join(server):
    assert printed_by("join.js", server) == ["Lima: 7", "Oslo: 16", "Pune: 0"]
