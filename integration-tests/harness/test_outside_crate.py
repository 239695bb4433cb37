"""The first example of the docs, as a crate that depends on this repository's last commit."""

import re
import shutil
from collections import Counter

import pytest

from harness import programs
from support.jobs import LICENSE

# The workspace's own profile and lock file, so that its compiled dependencies can be reused.
MANIFEST = """
[package]
name = "outside"
edition = "2024"

[profile.dev]
debug = "line-tables-only"
"""


@pytest.mark.timeout(900)
def test_it_builds_and_counts_words(server, tmp_path):
    page = (programs.ROOT / "docs" / "rust-sdk.md").read_text()
    dependencies, source = (
        re.search(f"```{kind}\n(.*?)```", page, re.DOTALL)[1] for kind in ("toml", "rust")
    )
    (tmp_path / "src").mkdir()
    (tmp_path / "src" / "main.rs").write_text(source)
    (tmp_path / "Cargo.toml").write_text(
        MANIFEST + dependencies.replace("URL of this repository", programs.ROOT.as_uri())
    )
    shutil.copy(programs.ROOT / "Cargo.lock", tmp_path)

    arguments = [LICENSE, "counts", *programs.in_process(server)]
    programs.run(
        "cargo",
        "run",
        f"--target-dir={programs.BUILT.parent}",
        "--",
        *arguments,
        cwd=tmp_path,
        timeout=None,
    )
    assert 'source = "git+file://' in (tmp_path / "Cargo.lock").read_text()
    programs.check_counts(tmp_path, Counter(LICENSE.read_text().split()))
